// The values of options, from their text. Each throws Failure::usage.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <weightport/host.hpp>

namespace weightport::cli {

// "5GB", "1.5GiB", "500MiB" or a number of bytes.
std::uint64_t parse_size(std::string_view text);
// "2/4"
Part parse_part(std::string_view text);
// "f16", "bf16" or "f32"
DType parse_cast(std::string_view text);
// "heads=8"
std::pair<std::string, std::string> parse_setting(std::string_view text);
// A finite number, not below 0.
double parse_tolerance(std::string_view option, std::string_view text);
// A whole number from 1 to `most`.
unsigned parse_count(std::string_view option, std::string_view text, unsigned most);

}  // namespace weightport::cli
