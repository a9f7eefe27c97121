#pragma once

#include <string>
#include <vector>

#include "formats/file_source.hpp"

namespace weightport {

// Chooses by names alone: one index, one weights file, the numbered parts in order, or nothing.
// Refuses where that would be a guess. docs/formats.md has the rules.
std::vector<std::string> weights_files_among(const std::vector<std::string>& names);

struct FolderChoice {
  std::vector<std::string> files;  // at least one
  std::vector<FilePtr> consulted;
};

// The same, with what the folder's configuration and indexes add to that. `names` are its files().
FolderChoice choose_weights(const FileSource& folder, const std::vector<std::string>& names);

}  // namespace weightport
