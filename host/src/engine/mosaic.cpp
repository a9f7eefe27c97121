#include "engine/mosaic.hpp"

#include <algorithm>

#include "engine/computation.hpp"

namespace weightport {
namespace {

// The strides with which a view takes another shape, if each new axis lies within a run of old ones that
// steps evenly.
std::optional<Shape> strides_for(const Piece& piece, const Shape& shape) {
  Shape strides(shape.size());
  std::size_t old_axis = piece.box.size.size();
  std::int64_t left = 1;  // in the current run
  std::int64_t stride = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      if (old_axis-- == 0) return std::nullopt;
      if (piece.box.size[old_axis] == 1) continue;
      if (left == 1) stride = piece.strides[old_axis];
      if (piece.strides[old_axis] != stride * left) return std::nullopt;
      left *= piece.box.size[old_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

}  // namespace

Mosaic mosaic_of(DType dtype, const Shape& shape, Shape strides, StoragePtr storage) {
  Mosaic mosaic{dtype, shape};
  mosaic.pieces.push_back({.box = {Shape(shape.size()), shape},
                           .strides = std::move(strides),
                           .storage = std::move(storage),
                           .dtypes = {dtype}});
  return mosaic;
}

Mosaic mosaic_of(const Tensor& tensor) {
  Mosaic mosaic = is_packed(tensor.dtype)
                      ? mosaic_of(as_stored(tensor))
                      : mosaic_of(tensor.dtype, tensor.shape, tensor.strides, tensor.storage);
  Piece& piece = mosaic.pieces.front();
  piece.offset = tensor.offset;
  piece.name = tensor.name;
  // An axis of length 1 may have any stride, even one that overflows when it is multiplied.
  for (std::size_t axis = 0; axis < mosaic.shape.size(); ++axis) {
    if (mosaic.shape[axis] == 1) piece.strides[axis] = 0;
  }
  return mosaic;
}

Mosaic reshaped(Mosaic mosaic, const Shape& shape) {
  if (mosaic.shape == shape) return mosaic;
  Piece& first = mosaic.pieces.front();
  if (auto strides = mosaic.pieces.size() == 1 ? strides_for(first, shape) : std::nullopt) {
    first.box = {Shape(shape.size()), shape};
    first.strides = std::move(*strides);
    mosaic.shape = shape;
    return mosaic;
  }
  // Its own strides cannot take the shape, but those of a row-major copy can.
  const auto copy = [mosaic](const Box& box, std::byte* out, Scratch& scratch) {
    gather_box(mosaic, box, out, scratch);
  };
  return reshaped(computed_mosaic(mosaic.dtype, mosaic.shape, first.name, copy), shape);
}

Mosaic casted(Mosaic mosaic, DType dtype) {
  if (mosaic.dtype == dtype) return mosaic;
  mosaic.dtype = dtype;
  for (Piece& piece : mosaic.pieces) piece.dtypes.push_back(dtype);
  return mosaic;
}

std::optional<Piece> clip(const Piece& piece, const Box& box) {
  const auto end_of = [](const Box& of, std::size_t axis) { return of.start[axis] + of.size[axis]; };
  for (std::size_t axis = 0; axis < box.size.size(); ++axis) {
    if (piece.box.start[axis] >= end_of(box, axis) || box.start[axis] >= end_of(piece.box, axis)) {
      return std::nullopt;
    }
  }
  Piece clipped = piece;
  for (std::size_t axis = 0; axis < box.size.size(); ++axis) {
    const std::int64_t start = std::max(piece.box.start[axis], box.start[axis]);
    clipped.box.start[axis] = start - box.start[axis];
    clipped.box.size[axis] = std::min(end_of(piece.box, axis), end_of(box, axis)) - start;
    clipped.offset +=
        (start - piece.box.start[axis]) * piece.strides[axis] * element_size(piece.dtypes.front());
  }
  return clipped;
}

}  // namespace weightport
