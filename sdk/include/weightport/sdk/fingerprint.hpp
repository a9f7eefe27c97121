#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weightport/sdk/detail/pattern.hpp>
#include <weightport/sdk/input.hpp>

namespace weightport::sdk {

// The answer of Family::detect. From 0.75 the score claims the checkpoint; below, it is a near miss.
struct Match {
  double score = 0;
  std::string layout{};
  std::string variant{};
  std::vector<std::string> evidence{};
  std::vector<std::string> against{};
};

// The few marks that tell one layout from all other checkpoints. With nothing against it the score is 1;
// otherwise it is a near miss, in proportion to the marks that were found.
//
// A mark is a name pattern. Its indices are tried at 0 and 1 only, so that a mark costs a few binary
// searches, and a model that lacks one tensor of one block is still claimed and then refused by name.
class Fingerprint {
 public:
  // Every mark is looked for under `prefix`.
  Fingerprint(const Input& input, std::string layout, std::string prefix = {})
      : input_(&input), prefix_(std::move(prefix)) {
    match_.layout = std::move(layout);
  }

  // The tensor that a mark stands for, if there is one.
  std::optional<Tensor> find(std::string_view mark) const {
    std::string name = sentence(prefix_, mark);
    if (name.ends_with(".*")) name.replace(name.size() - 1, 1, "weight");
    const size_t brace = name.find('{');
    if (brace == std::string::npos) return input_->find(name);
    if (input_->under(std::string_view(name).substr(0, brace)).empty()) return std::nullopt;

    std::vector<std::string> indices;
    const detail::Pattern pattern(name, indices);
    for (const auto& [index, count] : {std::pair{0, 2}, {0, 1}, {1, 2}}) {
      const std::string candidate =
          pattern.format({Shape(indices.size(), index)}, Shape(indices.size(), count));
      const auto found = input_->under(candidate);
      if (!found.empty() && (pattern.has_rest() || found.front().name == candidate)) {
        return input_->find(found.front().name);
      }
    }
    return std::nullopt;
  }

  Fingerprint& has(std::string_view mark) {
    if (const auto tensor = find(mark)) {
      match_.evidence.push_back("has " + quote(tensor->name()));
    } else {
      match_.against.push_back(sentence("lacks '", prefix_, mark, "'"));
    }
    return *this;
  }

  // A mark of a look-alike; `meaning` says which.
  Fingerprint& lacks(std::string_view mark, std::string_view meaning = {}) {
    if (const auto tensor = find(mark)) {
      against(sentence("has ", quote(tensor->name()), meaning.empty() ? "" : ": ", meaning));
    }
    return *this;
  }

  // Any other objection, such as a shape or a value of the configuration.
  Fingerprint& against(std::string objection) {
    match_.against.push_back(std::move(objection));
    return *this;
  }

  // Words for the user. Several are joined by commas.
  Fingerprint& variant(std::string_view words) {
    match_.variant.append(match_.variant.empty() ? "" : ", ").append(words);
    return *this;
  }

  // Adds the marks and the variant of another part of the model.
  Fingerprint& with(const Fingerprint& other) {
    const Match& more = other.match_;
    match_.evidence.insert(match_.evidence.end(), more.evidence.begin(), more.evidence.end());
    match_.against.insert(match_.against.end(), more.against.begin(), more.against.end());
    return more.variant.empty() ? *this : variant(more.variant);
  }

  // Whether some mark was found and nothing is against it so far.
  bool holds() const { return !match_.evidence.empty() && match_.against.empty(); }

  Match match() const {
    constexpr double nearest_miss = 0.7;
    Match out = match_;
    const auto found = static_cast<double>(out.evidence.size());
    if (found > 0)
      out.score = holds() ? 1 : nearest_miss * found / (found + static_cast<double>(out.against.size()));
    return out;
  }

 private:
  const Input* input_;
  std::string prefix_;
  Match match_;
};

// The first of the best matches, among those of the layout that the user named, if any. Refuses an input
// that has every mark of two layouts: either guess might convert cleanly and be wrong.
inline Match best_of(const Input& input, const std::vector<Fingerprint>& fingerprints) {
  Match best;
  for (const Fingerprint& fingerprint : fingerprints) {
    Match match = fingerprint.match();
    if (match.score == 0 || match.score < best.score) continue;
    if (const std::string source = input.source(); !source.empty() && source != match.layout) continue;
    if (best.score == 1 && match.layout != best.layout) {
      refuse("it has the marks of both ", quote(best.layout), " and ", quote(match.layout),
             ". Give --source");
    }
    if (match.score > best.score) best = std::move(match);
  }
  return best;
}

}  // namespace weightport::sdk
