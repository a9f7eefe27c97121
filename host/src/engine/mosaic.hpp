// The form in which the engine runs an expression. Slices, joins, permutes and casts only rearrange a
// list of strided views, so however they nest, each byte is read once and moved once.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "plan/expression.hpp"
#include "tensor/dense.hpp"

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
  std::string_view name;      // of the input tensor, for a message; empty for a computed one
};

// Pieces that cover a tensor exactly. None is empty.
struct Mosaic {
  DType dtype = DType::f32;
  Shape shape;
  std::vector<Piece> pieces;
};

// Runs a `custom` step into `output`, which has its final size.
using CustomRunner =
    std::function<void(const op::Custom&, std::span<DenseTensor> inputs, DenseTensor& output)>;

// A mosaic with the expression's row-major bytes, though perhaps another shape. Nothing is read or
// computed yet. The expression and the runner outlive it.
Mosaic lower(const Expression& expression, const CustomRunner& custom);

// The share of a piece that lies in a box, if any, placed relative to that box.
std::optional<Piece> clip(const Piece& piece, const Box& box);

}  // namespace weightport
