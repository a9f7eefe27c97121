// JSON as Python's `json` reads and writes it, which is what a model's configuration files hold.
#pragma once

#include <string>
#include <string_view>

#include "base/json.hpp"

namespace weightport {

// Takes a byte order mark, and the last of a repeated key. A number that JSON or 64 bits cannot hold (NaN,
// Infinity, a huge integer) becomes {"$literal": "its text"}. Throws Failure::damaged, naming `what`, unless
// the text is an object.
Json parse_python_json(std::string_view text, std::string_view what);

// Indented, with a final line break, and with each $literal as it was read.
std::string python_json_text(const Json& value);

}  // namespace weightport
