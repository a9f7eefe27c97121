// A tensor whose boxes are stored apart, as a sharded checkpoint's are. It becomes a row-major view of one
// storage like any other, so nothing after its reader knows of the pieces.
#pragma once

#include <vector>

#include "tensor/tensor.hpp"

namespace weightport {

struct TensorPiece {
  Shape start;  // of its box, whose size is the view's shape
  Tensor view;  // may be empty
};

// A nameless tensor of a dtype that is not packed. Throws Failure::damaged, saying where, unless the pieces
// have that dtype and cover the shape exactly.
Tensor tensor_of_pieces(DType dtype, const Shape& shape, std::vector<TensorPiece> pieces);

// A view's row-major bytes as `dtype`, which is its own unless both are floating-point types.
StoragePtr row_major_storage(const Tensor& view, DType dtype);

}  // namespace weightport
