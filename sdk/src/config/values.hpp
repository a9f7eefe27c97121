// The values of a configuration, from files and from --set.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <weightport/sdk/input.hpp>

namespace weightport::sdk::detail {

// `--set key=...` as a value that may take the place of `example`; nothing if it is not given. Any number
// may replace a number, and so may a list, as for one value a level.
std::optional<Json> set_value(const Input& input, const std::string& key, const Json& example);

// 4 for 4.0. Null for what is not a whole number above 0.
Json as_count(const Json& value);

// A dot in `key` leads into an object. The first gives null where there is no such value.
const Json& value_at(const Json& values, std::string_view key);
Json& place_of(Json& values, std::string_view key);

// For a message, which a list of labels must not drown.
std::string abridged(const Json& value);

}  // namespace weightport::sdk::detail
