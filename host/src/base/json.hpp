#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <weightport/error.hpp>

namespace weightport {

// Objects keep their keys sorted, so the same value always gives the same text.
using Json = nlohmann::json;

// nlohmann/json copies, compares and prints by recursion.
inline constexpr int deepest_json = 200;

// Throws `kind` with `what` (a file's name, say) and the place of the fault. A key that stands twice in
// one object is a fault, since either value may be the one that was meant.
Json parse_json(std::string_view text, std::string_view what, Failure kind);

// Reads and parses a file of up to 256 MB.
Json read_json(const std::filesystem::path& path, Failure kind);

// ASCII only, so that no name reaches a terminal raw.
std::string json_text(const Json& value, int indent = -1);

}  // namespace weightport
