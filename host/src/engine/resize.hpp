#pragma once

#include <filesystem>

#include "plan/expression.hpp"
#include "tensor/dense.hpp"

namespace weightport {

// Has ATen compute the step, in the helper program weightport-compute. Throws Failure::helper.
void run_resize(const op::Resize& step, const DenseTensor& input, DenseTensor& output);

// The helper's path. Throws Failure::helper, saying where to get it.
std::filesystem::path require_compute_helper();

}  // namespace weightport
