#include <weightport/sdk/fingerprint.hpp>

#include "tables/pattern.hpp"

namespace weightport::sdk {

Fingerprint::Fingerprint(const Input& input, std::string layout, std::string prefix)
    : input_(&input), prefix_(std::move(prefix)) {
  match_.layout = std::move(layout);
}

std::optional<Tensor> Fingerprint::find(std::string_view mark) const {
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

Fingerprint& Fingerprint::has(std::string_view mark) {
  if (const auto tensor = find(mark)) {
    match_.evidence.push_back("has " + quote(tensor->name()));
  } else {
    match_.against.push_back(sentence("lacks '", prefix_, mark, "'"));
  }
  return *this;
}

Fingerprint& Fingerprint::lacks(std::string_view mark, std::string_view meaning) {
  if (const auto tensor = find(mark)) {
    against(sentence("has ", quote(tensor->name()), meaning.empty() ? "" : ": ", meaning));
  }
  return *this;
}

Fingerprint& Fingerprint::against(std::string objection) {
  match_.against.push_back(std::move(objection));
  return *this;
}

Fingerprint& Fingerprint::variant(std::string_view words) {
  match_.variant.append(match_.variant.empty() ? "" : ", ").append(words);
  return *this;
}

Fingerprint& Fingerprint::with(const Fingerprint& other) {
  const Match& more = other.match_;
  match_.evidence.insert(match_.evidence.end(), more.evidence.begin(), more.evidence.end());
  match_.against.insert(match_.against.end(), more.against.begin(), more.against.end());
  return more.variant.empty() ? *this : variant(more.variant);
}

Match Fingerprint::match() const {
  constexpr double nearest_miss = 0.7;
  Match out = match_;
  const auto found = static_cast<double>(out.evidence.size());
  if (found > 0)
    out.score = holds() ? 1 : nearest_miss * found / (found + static_cast<double>(out.against.size()));
  return out;
}

Match best_of(const Input& input, const std::vector<Fingerprint>& fingerprints) {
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
