// Weights that are spread over several files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/weights.hpp"

namespace weightport {

// The tensors that the index lists, each from the file that it names.
Weights read_shards(const InputFile& index);

// Model-parallel parts, in order. Every name goes under its part.
Weights read_parts(const std::vector<std::filesystem::path>& parts, const std::string& select);

}  // namespace weightport
