#include "tokenizer/patterns.hpp"

#include <algorithm>

#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

std::vector<Pattern> make_patterns() {
  const std::string ending = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string word = sentence(ending, "|", lead);
  const std::string small_word = sentence(lead, upper, "*", lower, "+");
  const std::string capital_word = sentence(lead, upper, "+", lower, "*");
  const std::string llama3 = sentence(word, R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)", spaces);
  return {
      {.name = "gpt-2", .aliases = {"phi-2", "olmo", "mpt", "roberta-bpe"}},
      {.name = "smollm", .splits_digits = true, .aliases = {"starcoder", "refact", "codeshell"}},
      {.name = "llama-bpe", .splits = {llama3}, .ignores_merges = true, .aliases = {"llama3", "llama-v3"}},
      {.name = "dbrx", .splits = {llama3}, .aliases = {"smaug-bpe"}},
      {.name = "qwen2",
       .splits = {sentence(word, R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)", spaces)},
       .aliases = {"deepseek-r1-qwen", "megrez"}},
      {.name = "qwen35",
       .splits = {sentence(word, R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)", spaces)}},
      {.name = "tekken",
       .splits = {sentence(small_word, "|", capital_word, R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|)", spaces)},
       .ignores_merges = true,
       .aliases = {"pixtral"}},
      {.name = "gpt-4o",
       .splits = {sentence(small_word, ending, "?|", capital_word, ending,
                           R"(?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|)", spaces)},
       .aliases = {"llama4"}},
      {.name = "deepseek-v3",
       .splits = {R"(\p{N}{1,3})", "[一-龥぀-ゟ゠-ヿ]+",
                  sentence(R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|)",
                           R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)", spaces)}},
  };
}

const std::vector<Pattern>& all_patterns() {
  static const std::vector<Pattern> patterns = make_patterns();
  return patterns;
}

bool is_split_by(const Json& step, const std::string& expression) {
  // The expressions match every character, so keeping the matches is the same as isolating them.
  const bool is_inverted = member(step, "invert") == true;
  const bool keeps_matches = member(step, "behavior") == (is_inverted ? "Removed" : "Isolated");
  const std::string_view given = text_or_empty(member(member(step, "pattern"), "Regex"));
  return member(step, "type") == "Split" && keeps_matches &&
         replaced(replaced(given, "\r", R"(\r)"), "\n", R"(\n)") == expression;
}

bool cuts_like(const Pattern& pattern, const std::vector<Json>& steps) {
  if (flag_in(steps.back(), "use_regex").value_or(true) != pattern.splits.empty()) return false;
  if (pattern.splits_digits) {
    return steps.size() == 2 && member(steps[0], "type") == "Digits" &&
           member(steps[0], "individual_digits") == true;
  }
  // Of several splits, one that removed what it does not match would leave the others nothing.
  const auto is_inverted = [](const Json& step) { return member(step, "invert") == true; };
  if (pattern.splits.size() > 1 && std::ranges::any_of(steps, is_inverted)) return false;
  return std::ranges::equal(std::span(steps).first(steps.size() - 1), pattern.splits, is_split_by);
}

}  // namespace

const Pattern* pattern_named(std::string_view name) {
  const auto found = std::ranges::find_if(all_patterns(), [&](const Pattern& pattern) {
    return pattern.name == name || std::ranges::count(pattern.aliases, name) > 0;
  });
  return found == all_patterns().end() ? nullptr : &*found;
}

const Pattern& pattern_for(const std::vector<Json>& steps, bool ignore_merges) {
  const Pattern* found = nullptr;
  std::vector<std::string> names;
  names.reserve(all_patterns().size());
  for (const Pattern& pattern : all_patterns()) {
    names.push_back(pattern.name);
    if (cuts_like(pattern, steps) && (found == nullptr || pattern.ignores_merges == ignore_merges))
      found = &pattern;
  }
  if (found != nullptr) return *found;
  constexpr int most_shown = 600;
  refuse(
      "tokenizer.json's pre_tokenizer cuts text in a way that has no known name in llama.cpp, and a wrong "
      "name would give other tokens. Known: ",
      joined(names, ", "), ". Found: ", Json(steps).dump(-1, ' ', true).substr(0, most_shown));
}

Json pre_tokenizer_of(const Pattern& pattern) {
  Json steps = Json::array();
  if (pattern.splits_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  for (const std::string& split : pattern.splits) {
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", split}}}, {"behavior", "Isolated"}, {"invert", false}});
  }
  steps.push_back({{"type", "ByteLevel"},
                   {"add_prefix_space", false},
                   {"trim_offsets", true},
                   {"use_regex", pattern.splits.empty()}});
  return steps.size() == 1 ? steps[0] : Json{{"type", "Sequence"}, {"pretokenizers", steps}};
}

}  // namespace weightport::sdk::detail::tokenizing
