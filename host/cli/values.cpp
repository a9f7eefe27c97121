#include "values.hpp"

#include <strings.h>

#include <array>
#include <charconv>
#include <cmath>

#include "text.hpp"

namespace weightport::cli {
namespace {

[[noreturn]] void refuse_value(std::string_view option, std::string_view text, std::string_view expected) {
  throw Error(Failure::usage, text_of("{} takes {}, not '{}'", option, expected, printable(text)));
}

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  static constexpr std::array<std::pair<const char*, double>, 14> units{{{"", 1},
                                                                         {"B", 1},
                                                                         {"K", 1e3},
                                                                         {"M", 1e6},
                                                                         {"G", 1e9},
                                                                         {"T", 1e12},
                                                                         {"KB", 1e3},
                                                                         {"MB", 1e6},
                                                                         {"GB", 1e9},
                                                                         {"TB", 1e12},
                                                                         {"KiB", 0x1p10},
                                                                         {"MiB", 0x1p20},
                                                                         {"GiB", 0x1p30},
                                                                         {"TiB", 0x1p40}}};
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string unit(text.substr(digits.size()));
  for (const auto& [name, factor] : units) {
    if (strcasecmp(name, unit.c_str()) != 0) continue;
    const double bytes = std::round(number_in<double>(digits).value_or(0) * factor);
    if (bytes >= 1 && bytes <= 0x1p62) return static_cast<std::uint64_t>(bytes);
  }
  refuse_value("--max-shard-size", text, "a size such as 5GB or 500MiB");
}

Part parse_part(std::string_view text) {
  if (const std::size_t slash = text.find('/'); slash != std::string_view::npos) {
    const Part part{.number = number_in<unsigned>(text.substr(0, slash)).value_or(0),
                    .count = number_in<unsigned>(text.substr(slash + 1)).value_or(0)};
    if (part.number >= 1 && part.number <= part.count) return part;
  }
  refuse_value("--part", text, "K/N with K from 1 to N, such as 2/4");
}

DType parse_cast(std::string_view text) {
  const std::optional<DType> dtype = find_dtype(text);
  if (dtype && (dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32)) return *dtype;
  refuse_value("--dtype", text, "f16, bf16 or f32");
}

std::pair<std::string, std::string> parse_setting(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos)
    refuse_value("--set", text, "KEY=VALUE, such as heads=8");
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

double parse_tolerance(std::string_view option, std::string_view text) {
  const double value = number_in<double>(text).value_or(-1);
  if (!std::isfinite(value) || value < 0)
    refuse_value(option, text, "a number that is not negative, such as 1e-5");
  return value;
}

unsigned parse_count(std::string_view option, std::string_view text, unsigned most) {
  const unsigned count = number_in<unsigned>(text).value_or(0);
  if (count < 1 || count > most) refuse_value(option, text, text_of("a whole number from 1 to {}", most));
  return count;
}

}  // namespace weightport::cli
