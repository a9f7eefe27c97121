// The form in which the engine runs an expression. Slices, joins, permutes and casts only rearrange a
// list of strided views, so however they nest, each byte is read once and moved once.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tensor/tensor.hpp"

namespace weightport {

struct Box {
  Shape start;
  Shape size;
};

// A strided view of a storage that fills one box of a tensor.
struct Piece {
  Box box;
  Shape strides;  // in elements
  StoragePtr storage;
  std::uint64_t offset = 0;   // of the box's first element, in bytes
  std::vector<DType> dtypes;  // as stored, and then after each cast
  std::string_view name;      // of the input tensor that it comes from, for a message; or empty
};

// Pieces that cover a tensor exactly. None is empty.
struct Mosaic {
  DType dtype = DType::f32;
  Shape shape;
  std::vector<Piece> pieces;
};

// The tensor outlives the mosaic.
Mosaic mosaic_of(const Tensor& tensor);
// A view that starts with the storage's first byte.
Mosaic mosaic_of(DType dtype, const Shape& shape, Shape strides, StoragePtr storage);

// The same row-major elements in another shape.
Mosaic reshaped(Mosaic mosaic, const Shape& shape);
Mosaic casted(Mosaic mosaic, DType dtype);

// The share of a piece that lies in a box, if any, placed relative to that box.
std::optional<Piece> clip(const Piece& piece, const Box& box);

}  // namespace weightport
