#include "engine/computation.hpp"

#include <algorithm>

namespace weightport {

void Computation::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  Scratch scratch;
  fill_by_boxes(dtype, shape, offset, out,
                [&](const Box& box, std::byte* place) { fill(box, place, scratch); });
}

Mosaic computed_mosaic(DType dtype, const Shape& shape, std::string_view name, FillBox fill) {
  Mosaic mosaic = mosaic_of(dtype, shape, row_major_strides(shape),
                            std::make_shared<Computation>(dtype, shape, std::move(fill)));
  mosaic.pieces.front().name = name;
  return mosaic;
}

std::optional<Box> box_around(const Shape& shape, std::int64_t first, CopyAxes& view) {
  const Shape strides = row_major_strides(shape);
  const auto axis_of = [&](const CopyAxis& step) {
    return std::ranges::find_if(strides, [&](std::int64_t stride) { return stride <= step.from; }) -
           strides.begin();
  };
  Box box{Shape(shape.size()), Shape(shape.size(), 1)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    box.start[axis] = first / strides[axis] % shape[axis];
  for (const CopyAxis& step : view) {
    if (step.from == 0) continue;
    const auto axis = axis_of(step);
    box.size[axis] += (step.length - 1) * (step.from / strides[axis]);
    if (step.from % strides[axis] != 0 || box.start[axis] + box.size[axis] > shape[axis]) return std::nullopt;
  }
  const Shape within = row_major_strides(box.size);
  for (CopyAxis& step : view) {
    if (step.from == 0) continue;
    const auto axis = axis_of(step);
    step.from = step.from / strides[axis] * within[axis];
  }
  return box;
}

}  // namespace weightport
