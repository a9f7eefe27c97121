#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <weightport/error.hpp>

#include "base/storage.hpp"

namespace weightport {

// Objects keep their keys sorted, so the same value always gives the same text.
using Json = nlohmann::json;

// nlohmann/json copies, compares and prints by recursion.
inline constexpr int deepest_json = 200;

// Throws `kind` with `what` (a file's name, say) and the place of the fault. A key that stands twice in
// one object is a fault, since either value may be the one that was meant. If the root, or an object in a
// list of the root's, has a list `packed_key`, its items are kept as msgpack, in a fraction of the memory.
Json parse_json(std::string_view text, std::string_view what, Failure kind, std::string_view packed_key = {});

// Reads and parses a file of up to 256 MB.
Json read_json(const std::filesystem::path& path, Failure kind);

struct JsonEvent {
  // A count is an integer from 0 to 2^62. Other numbers and booleans are `other`.
  enum class Kind : std::uint8_t { object, array, end, text, count, null, other };

  Kind kind = Kind::other;
  int depth = 0;         // 0 for the outermost value; an end has the depth of what it closes
  std::string_view key;  // meaningful for a member of an object
  std::string_view text;
  std::int64_t count = 0;
  const Json* other = nullptr;
};

// JSON as a stream of events, for text too long to hold as a tree of values, or whose order matters.
// Throws Failure::damaged, naming `what`, unless the text is JSON.
void scan_json(std::string_view text, std::string_view what,
               const std::function<void(const JsonEvent&)>& on_event);
// The same for `size` bytes of a storage, which are never held whole.
void scan_json(const Storage& storage, std::uint64_t offset, std::uint64_t size, std::string_view what,
               const std::function<void(const JsonEvent&)>& on_event);

// ASCII only, so that no name reaches a terminal raw.
std::string json_text(const Json& value, int indent = -1);
// Appends json_text(text).
void put_json_string(std::string& out, std::string_view text);

}  // namespace weightport
