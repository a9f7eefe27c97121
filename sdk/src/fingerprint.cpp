#include <weightport/sdk/fingerprint.hpp>

#include "tables/sizes.hpp"

namespace weightport::sdk {

Fingerprint::Fingerprint(const Input& input, std::string layout, std::string prefix)
    : input_(&input), prefix_(std::move(prefix)) {
  match_.layout = std::move(layout);
}

Fingerprint& Fingerprint::optional_prefix(std::string_view prefix) {
  if (input_->under(sentence(prefix_, prefix)).empty()) absent_prefix_ = prefix;
  return *this;
}

std::optional<Tensor> Fingerprint::find(std::string_view mark) const {
  if (mark.starts_with(absent_prefix_)) mark.remove_prefix(absent_prefix_.size());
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

Fingerprint& Fingerprint::has(std::string_view mark, const Dims& shape) {
  const std::optional<Tensor> tensor = find(mark);
  if (!tensor) return against(sentence("lacks '", prefix_, mark, "'"));
  match_.evidence.push_back("has " + quote(tensor->name()));
  if (!shape.checked()) return *this;
  shapes_.emplace_back(*tensor, shape);
  try {
    detail::Sizes sizes;
    // Twice, for an axis that waits for a later mark to tell one of its symbols.
    for (int round = 0; round < 2; ++round) {
      for (const auto& [each, expected] : shapes_) sizes.fit(each, expected, {});
    }
  } catch (const Refusal& misfit) {
    shapes_.pop_back();
    against(misfit.what());
  }
  return *this;
}

Fingerprint& Fingerprint::model_type(const std::vector<std::string>& types) {
  if (types.empty() || !holds()) return *this;
  const Json stated = input_->config_value("config.json", "model_type");
  if (!stated.is_string()) return *this;
  const auto& type = stated.get_ref<const std::string&>();
  const std::string words = "config.json has model_type " + quote(type);
  if (std::ranges::count(types, type) == 0) return against(words + ", not " + detail::some_of(types));
  match_.evidence.push_back(words);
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
  const auto has_a_mark = [](const Fingerprint& each) { return each.match().score > 0; };
  const auto marked = std::ranges::count_if(fingerprints, has_a_mark);
  // The host passes over a near miss of another layout than the user's, so a lone one needs no look at the
  // request.
  const bool needs_source = marked > 1 || std::ranges::any_of(fingerprints, &Fingerprint::holds);
  const std::string source = needs_source ? input.source() : "";
  Match best;
  for (const Fingerprint& fingerprint : fingerprints) {
    Match match = fingerprint.match();
    if (match.score == 0 || match.score < best.score) continue;
    if (!source.empty() && source != match.layout) continue;
    if (best.score == 1 && match.layout != best.layout) {
      refuse("it has the marks of both ", quote(best.layout), " and ", quote(match.layout),
             ". Give --source");
    }
    if (match.score > best.score) best = std::move(match);
  }
  return best;
}

}  // namespace weightport::sdk
