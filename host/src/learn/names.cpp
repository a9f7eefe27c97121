#include "learn/names.hpp"

#include <algorithm>

namespace weightport::learning {

std::string_view module_of(std::string_view name) {
  return name.substr(0, name.find_last_of(separators) + 1);
}

std::string_view leaf_of(std::string_view name) { return name.substr(module_of(name).size()); }

std::string_view parent_of(std::string_view path) { return module_of(path.substr(0, path.size() - 1)); }

std::string_view common_path(std::string_view a, std::string_view b) {
  return module_of(a.substr(0, static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin())));
}

std::vector<std::string> words_of(std::string_view name) {
  const auto is_small = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
  std::vector<std::string> words;
  char before = ' ';
  for (const char c : name) {
    const bool continues =
        is_digit(c) ? is_digit(before) : is_capital(before) || (is_small(c) && is_small(before));
    before = c;
    if (!is_digit(c) && !is_small(c) && !is_capital(c)) continue;
    if (!continues) words.emplace_back();
    words.back() += is_capital(c) ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return words;
}

}  // namespace weightport::learning
