// JSON as a stream of events, for headers and indexes too long to hold as a tree of values.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace weightport {

struct JsonEvent {
  // A count is an integer from 0 to 2^62.
  enum class Kind : std::uint8_t { object, array, end, text, count, null, other };

  Kind kind = Kind::other;
  int depth = 0;         // 0 for the outermost value; an end has the depth of what it closes
  std::string_view key;  // meaningful for a member of an object
  std::string_view text;
  std::int64_t count = 0;
};

// Throws Failure::damaged, naming `what`, unless the text is JSON.
void scan_json(std::string_view text, std::string_view what,
               const std::function<void(const JsonEvent&)>& on_event);

}  // namespace weightport
