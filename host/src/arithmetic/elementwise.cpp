#include "arithmetic/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "arithmetic/floats.hpp"

namespace weightport {
namespace {

Mosaic broadcast(Mosaic mosaic, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (mosaic.shape[axis] == shape[axis]) continue;
    for (Piece& piece : mosaic.pieces) {
      piece.box.size[axis] = shape[axis];
      piece.strides[axis] = 0;
    }
  }
  mosaic.shape = shape;
  return casted(std::move(mosaic), DType::f32);
}

template <class Combine>
Mosaic combined(const Mosaic& a, const Mosaic& b, const Shape& shape) {
  auto fill = [first = broadcast(a, shape), second = broadcast(b, shape)](const Box& box, std::byte* out,
                                                                          Scratch& scratch) {
    gather_box(first, box, out, scratch);
    const std::span<const float> others = gather_floats(second, box, scratch, 0);
    float* values = floats_at(out);
    for (std::size_t i = 0; i < others.size(); ++i) values[i] = Combine()(values[i], others[i]);
  };
  return computed_mosaic(DType::f32, shape, name_in(a), std::move(fill));
}

// The C library's picks its code by the processor, and the results differ in the last bit.
float exponential(float value) {
  if (std::isnan(value)) return value;
  const double exponent = std::clamp<double>(value, -200, 200);
  const double doublings = std::round(exponent / std::numbers::ln2);
  const double rest = exponent - (doublings * std::numbers::ln2);
  double series = 1;
  for (int term = 14; term > 0; --term) series = 1 + (series * rest / term);
  return static_cast<float>(std::ldexp(series, static_cast<int>(doublings)));
}

}  // namespace

Mosaic sum_of(const Mosaic& a, const Mosaic& b, const Shape& shape) {
  return combined<std::plus<>>(a, b, shape);
}

Mosaic product_of(const Mosaic& a, const Mosaic& b, const Shape& shape) {
  return combined<std::multiplies<>>(a, b, shape);
}

Mosaic exponential_of(const Mosaic& values) {
  auto fill = [exponents = casted(values, DType::f32)](const Box& box, std::byte* out, Scratch& scratch) {
    std::ranges::transform(gather_floats(exponents, box, scratch, 0), floats_at(out), exponential);
  };
  return computed_mosaic(DType::f32, values.shape, name_in(values), std::move(fill));
}

Mosaic scaled_by_tiles(const Mosaic& values, const Mosaic& scales, const Shape& tile) {
  auto fill = [codes = casted(values, DType::f32), factors = casted(scales, DType::f32), tile](
                  const Box& box, std::byte* out, Scratch& scratch) {
    Box tiles = box;
    for (std::size_t axis = 0; axis < tile.size(); ++axis) {
      tiles.start[axis] = box.start[axis] / tile[axis];
      tiles.size[axis] = ((box.start[axis] + box.size[axis] - 1) / tile[axis]) + 1 - tiles.start[axis];
    }
    gather_box(codes, box, out, scratch);
    const std::span<const float> found = gather_floats(factors, tiles, scratch, 0);
    const Shape strides = row_major_strides(tiles.size);
    const std::int64_t width = box.size.back();
    const auto rows = static_cast<std::int64_t>(element_count(box.size)) / width;
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* scale = found.data();
      std::int64_t rest = row;
      for (std::size_t axis = tile.size() - 1; axis-- > 0; rest /= box.size[axis]) {
        scale +=
            (((box.start[axis] + (rest % box.size[axis])) / tile[axis]) - tiles.start[axis]) * strides[axis];
      }
      float* const line = floats_at(out) + (row * width);
      for (std::int64_t column = 0; column < width; ++scale) {
        const std::int64_t left = tile.back() - ((box.start.back() + column) % tile.back());
        const std::int64_t end = column + std::min(left, width - column);
        for (const float factor = *scale; column < end; ++column) line[column] *= factor;
      }
    }
  };
  return computed_mosaic(DType::f32, values.shape, name_in(values), std::move(fill));
}

}  // namespace weightport
