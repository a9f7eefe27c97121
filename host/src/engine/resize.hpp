#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tensor/dense.hpp"

namespace weightport {

struct Resizing {
  std::string mode;
  bool antialias = false;
  std::vector<double> scales;  // none, or one for each of the last two axes
};

// Has ATen compute the step, in the helper program weightport-compute. Throws Failure::helper.
void run_resize(const Resizing& step, const DenseTensor& input, DenseTensor& output);

// The helper's path. Throws Failure::helper, saying where to get it.
std::filesystem::path require_compute_helper();

}  // namespace weightport
