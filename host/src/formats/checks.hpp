#pragma once

#include <string>

#include "formats/weights.hpp"

namespace weightport {

// For a format that is a flat list, which has no subtree to select.
void refuse_selection(const std::string& select);

// What Weights promises of its tensors' names.
void check_names(const std::vector<Tensor>& tensors);

// A step count or a loss, say: no model.
bool are_all_scalars(const std::vector<Tensor>& tensors);

// An archive counts once, however many of the files lie in it.
std::uint64_t bytes_on_disk(const std::vector<FilePtr>& files);

// Holds the tensors to the limits on expansion, for an input of this size.
void check_expansion(const std::vector<Tensor>& tensors, std::uint64_t input_size);

}  // namespace weightport
