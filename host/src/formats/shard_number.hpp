// The "-00001-of-00004" in a file's name. weightport-fetch reads it too, so this needs nothing of the host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace weightport {

// STEM-K-of-N[.ENDING], or STEM_K-of-N, with N above 1.
struct ShardNumber {
  std::size_t number = 0;
  std::size_t count = 0;
  std::size_t start = 0;   // of K
  std::size_t digits = 0;  // of K
  std::size_t end = 0;     // of N

  std::string_view stem_of(std::string_view file) const { return file.substr(0, start - 1); }

  // The name of another shard of the same set.
  std::string renumbered(std::string file, std::size_t other) const {
    std::string text = std::to_string(other);
    if (file[start] == '0' && text.size() < digits) text.insert(0, digits - text.size(), '0');
    return file.replace(start, digits, text);
  }
};

inline std::optional<ShardNumber> find_shard_number(std::string_view file) {
  constexpr std::string_view numerals = "0123456789";
  constexpr std::string_view mark = "-of-";
  const auto is_same_letter = [](char found, char lower) {
    return found == lower || (lower != '-' && found + 32 == lower);
  };
  const auto middle = static_cast<std::size_t>(
      std::find_end(file.begin(), file.end(), mark.begin(), mark.end(), is_same_letter) - file.begin());
  if (middle == 0 || middle == file.size()) return std::nullopt;
  const std::size_t before = file.find_last_not_of(numerals, middle - 1);
  if (before == std::string_view::npos || (file[before] != '-' && file[before] != '_')) return std::nullopt;
  const std::size_t end = std::min(file.find_first_not_of(numerals, middle + mark.size()), file.size());
  if (end < file.size() && file[end] != '.') return std::nullopt;

  const std::string number(file.substr(before + 1, middle - before - 1));
  const std::string count(file.substr(middle + mark.size(), end - middle - mark.size()));
  const auto is_number = [](const std::string& text) { return !text.empty() && text.size() <= 9; };
  if (!is_number(number) || !is_number(count) || std::stoul(count) < 2) return std::nullopt;
  return ShardNumber{std::stoul(number), std::stoul(count), before + 1, number.size(), end};
}

}  // namespace weightport
