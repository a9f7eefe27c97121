// The patterns by which a user names tensors. Only "*" is special, since names hold brackets.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weightport {

// Ends a refusal of a pattern that matches nothing.
inline constexpr std::string_view pattern_advice = "A pattern is a whole name, in which * is any text";

bool matches_pattern(std::string_view pattern, std::string_view name);

// The name with `replacement` for the start that `pattern` matches, if one does. A "*" takes as little as it
// can, or at the pattern's end all the rest. Each in the replacement is what the pattern's of that rank took.
std::optional<std::string> with_start_replaced(std::string_view pattern, std::string_view replacement,
                                               std::string_view name);

}  // namespace weightport
