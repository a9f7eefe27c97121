#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace weightport::sdk::detail {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, char character) { out += character; }

template <class Number>
  requires std::is_arithmetic_v<Number>
void append(std::string& out, Number number) {
  std::array<char, 32> digits{};
  out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

inline void append(std::string& out, const std::vector<int64_t>& numbers) {
  out += '[';
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (i > 0) out += ", ";
    append(out, numbers[i]);
  }
  out += ']';
}

inline std::string joined(const std::vector<std::string>& items, std::string_view separator) {
  std::string out;
  for (size_t i = 0; i < items.size(); ++i) out.append(i > 0 ? separator : "").append(items[i]);
  return out;
}

inline std::string json_string(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string out = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ') {
      out.append("\\u00").append(1, hex[byte / 16]).append(1, hex[byte % 16]);
      continue;
    }
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  return out += '"';
}

inline size_t leading_digits(std::string_view text) {
  size_t length = 0;
  while (length < text.size() && is_digit(text[length])) ++length;
  return length;
}

// Digits alone, with no leading zero, and few enough that sums of them cannot overflow.
inline std::optional<int64_t> whole_number(std::string_view digits) {
  constexpr size_t most_digits = 15;
  if (digits.empty() || digits.size() > most_digits || leading_digits(digits) != digits.size() ||
      (digits.size() > 1 && digits[0] == '0')) {
    return std::nullopt;
  }
  int64_t number = 0;
  for (const char digit : digits) number = number * 10 + (digit - '0');
  return number;
}

// Orders "blocks.2" before "blocks.10".
inline bool naturally_before(std::string_view a, std::string_view b) {
  size_t i = 0;
  while (i < a.size() && i < b.size() && a[i] == b[i]) ++i;
  const size_t digits_a = leading_digits(a.substr(i));
  const size_t digits_b = leading_digits(b.substr(i));
  const bool in_number = (digits_a > 0 && digits_b > 0) || (i > 0 && is_digit(a[i - 1]));
  return in_number && digits_a != digits_b ? digits_a < digits_b : a.substr(i) < b.substr(i);
}

}  // namespace weightport::sdk::detail
