#include "engine/mosaic.hpp"

#include <algorithm>

#include "engine/gather.hpp"

namespace weightport {
namespace {

// A mosaic's row-major bytes, to view in a shape that its own strides cannot take.
class MosaicStorage final : public Storage {
 public:
  explicit MosaicStorage(Mosaic mosaic) : mosaic_(std::move(mosaic)) {}
  std::uint64_t size() const override { return byte_size(mosaic_.dtype, mosaic_.shape); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    gather_range(mosaic_, offset, out);
  }

 private:
  Mosaic mosaic_;
};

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
  Mosaic mosaic = mosaic_of(tensor.dtype, tensor.shape, tensor.strides, tensor.storage);
  Piece& piece = mosaic.pieces.front();
  piece.offset = tensor.offset;
  piece.name = tensor.name;
  // An axis of length 1 may have any stride, even one that overflows when it is multiplied.
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] == 1) piece.strides[axis] = 0;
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
  const std::string_view name = first.name;
  const DType dtype = mosaic.dtype;
  Mosaic view =
      mosaic_of(dtype, shape, row_major_strides(shape), std::make_shared<MosaicStorage>(std::move(mosaic)));
  view.pieces.front().name = name;
  return view;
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
