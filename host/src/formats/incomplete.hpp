// The signs that what was opened is only a piece of a model. Each gives the reason, or nothing.
#pragma once

#include <string>
#include <vector>

#include "formats/weights.hpp"

namespace weightport {

// One shard, or one model-parallel part.
std::string why_file_is_incomplete(const FileSource& folder, const std::string& file);

// The last of a folder's parts leave no gap when they are missing.
std::string why_parts_are_incomplete(const FileSource& folder, std::size_t count);

// A state dict that was taken while DeepSpeed had its parameters spread over the ranks.
std::string why_tensors_are_placeholders(const std::vector<Tensor>& tensors);

}  // namespace weightport
