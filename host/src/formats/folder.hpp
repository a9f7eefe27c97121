#pragma once

#include <filesystem>
#include <vector>

namespace weightport {

// Chooses among a folder's files by their names: one index, one weights file, or the numbered parts in
// order. Refuses a folder in which that would be a guess. docs/formats.md has the rules.
std::vector<std::filesystem::path> weights_files_in(const std::filesystem::path& folder);

}  // namespace weightport
