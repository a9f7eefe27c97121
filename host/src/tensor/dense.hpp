#pragma once

#include <cstddef>
#include <vector>

#include "tensor/dtype.hpp"

namespace weightport {

// A whole tensor in memory, row-major.
struct DenseTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::vector<std::byte> bytes;
};

}  // namespace weightport
