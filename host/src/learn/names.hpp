// The parts of a tensor's name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weightport::learning {

inline constexpr std::string_view separators = "./";

// "blocks.0.norm." and "weight".
std::string_view module_of(std::string_view name);
std::string_view leaf_of(std::string_view name);
// "blocks.0." for "blocks.0.norm." and for "blocks.0.gain".
std::string_view parent_of(std::string_view path);
// The whole components that both start with.
std::string_view common_path(std::string_view a, std::string_view b);

// In lower case, and with numbers as words of their own: "layer", "norm" and "1" for "LayerNorm_1".
std::vector<std::string> words_of(std::string_view name);

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

}  // namespace weightport::learning
