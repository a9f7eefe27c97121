#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace weightport {

// Chooses by names alone: one index, one weights file, the numbered parts in order, or nothing.
// Refuses where that would be a guess. docs/formats.md has the rules.
std::vector<std::string> weights_files_among(const std::vector<std::string>& names);

// The same for a folder or a model in a hub's cache, which must hold something.
std::vector<std::filesystem::path> weights_files_in(const std::filesystem::path& folder);

}  // namespace weightport
