#include "base/python_json.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"

namespace weightport {
namespace {

constexpr std::string_view word_characters = "0123456789+-.eENaInfity";

template <class Number>
bool is_out_of_range(std::string_view word) {
  Number number{};
  const auto [stop, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc::result_out_of_range && stop == word.end();
}

bool is_python_literal(std::string_view word) {
  return word == "NaN" || word == "Infinity" || word == "-Infinity" || is_out_of_range<std::int64_t>(word) ||
         is_out_of_range<double>(word);
}

std::size_t end_of_string(std::string_view text, std::size_t start) {
  std::size_t at = start + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

std::string with_literals_wrapped(std::string_view text, std::string_view what) {
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  for (std::size_t at = 0; at < text.size();) {
    const char first = text[at];
    depth += (first == '{' || first == '[' ? 1 : 0) - (first == '}' || first == ']' ? 1 : 0);
    // A plan holds the configuration a few levels down.
    if (depth > deepest_json - 10) {
      fail(Failure::limit, "{} is nested more than {} levels deep", escape(what), deepest_json - 10);
    }
    const std::size_t stop =
        first == '"' ? end_of_string(text, at)
                     : std::clamp(text.find_first_not_of(word_characters, at), at + 1, text.size());
    const std::string_view word = text.substr(at, stop - at);
    if (word.size() >= 3 && first != '"' && is_python_literal(word)) {
      strict += text_of(R"({{"$literal":"{}"}})", word);
    } else {
      strict += word;
    }
    at = stop;
  }
  return strict;
}

}  // namespace

Json parse_python_json(std::string_view text, std::string_view what) {
  Json value;
  try {
    value = Json::parse(with_literals_wrapped(text, what));
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail(Failure::damaged, "{} is not valid UTF-8 JSON: {}", escape(what),
         escape(reason.substr(reason.find("] ") + 2, 250)));
  }
  if (!value.is_object()) fail(Failure::damaged, "{} does not hold a JSON object", escape(what));
  return value;
}

std::string python_json_text(const Json& value) {
  // A quote inside a string is escaped, so this can only be a key.
  constexpr std::string_view key = R"("$literal": ")";
  constexpr std::string_view space = " \n";
  const std::string strict = json_text(value, 2);
  std::string text;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = strict.find(key, at)) != std::string::npos; at += key.size()) {
    const std::size_t start = at + key.size();
    const std::string_view word = std::string_view(strict).substr(start, strict.find('"', start) - start);
    const std::size_t open = strict.find_last_not_of(space, at - 1);
    const std::size_t close = strict.find_first_not_of(space, start + word.size() + 1);
    if (strict[open] != '{' || strict[close] != '}' || !is_python_literal(word)) continue;
    text.append(strict, done, open - done).append(word);
    done = close + 1;
  }
  return text.append(strict, done).append("\n");
}

}  // namespace weightport
