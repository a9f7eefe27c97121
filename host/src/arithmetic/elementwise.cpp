#include "arithmetic/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "arithmetic/floats.hpp"

namespace weightport {
namespace {

// The share of a box that an operand has, whose other axes are broadcast.
Box box_in(const Mosaic& operand, Box box) {
  for (std::size_t axis = 0; axis < box.size.size(); ++axis) {
    if (operand.shape[axis] > 1) continue;
    box.start[axis] = 0;
    box.size[axis] = 1;
  }
  return box;
}

// The fewest axes that walk a box in row-major order. `from` steps through the first operand's share of it,
// and `to` through the second's.
CopyAxes steps_through(const Shape& size, const Shape& first, const Shape& second) {
  const Shape in_first = row_major_strides(first);
  const Shape in_second = row_major_strides(second);
  CopyAxes steps;
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (size[axis] == 1) continue;
    CopyAxis step{size[axis], first[axis] > 1 ? in_first[axis] : 0, second[axis] > 1 ? in_second[axis] : 0};
    if (!steps.empty() && steps.back().from == step.from * step.length &&
        steps.back().to == step.to * step.length) {
      step.length *= steps.back().length;
      steps.pop_back();
    }
    steps.push_back(step);
  }
  if (steps.empty()) steps.push_back({1, 1, 1});
  return steps;
}

bool combine_runs(Arithmetic arithmetic, const float* a, const float* b, float* out, const CopyAxes& steps) {
  const CopyAxis run = steps.back();
  const Kernels& kernels = best_kernels();
  bool is_spoilt = false;
  for_each_position(std::span(steps).first(steps.size() - 1), [&](std::int64_t in_a, std::int64_t in_b) {
    is_spoilt |=
        kernels.combine(arithmetic, {a + in_a, run.from == 0}, {b + in_b, run.to == 0}, out, run.length);
    out += run.length;
  });
  return is_spoilt;
}

// A computation can then use that same scratch, so a chain of sums takes no more memory than one.
void gather_with_idle_scratch(const Mosaic& values, const Box& box, std::byte* out, Scratch& scratch) {
  if (const Computation* computation = computation_of(values)) return computation->fill(box, out, scratch);
  gather_box(values, box, out, scratch);
}

// `fault` is what a message calls a result that is not finite.
Mosaic combined(Arithmetic arithmetic, const Mosaic& a, const Mosaic& b, const Shape& shape,
                std::string_view fault) {
  const std::string_view name = name_in(a).empty() ? name_in(b) : name_in(a);
  auto fill = [=, first = casted(a, DType::f32), second = casted(b, DType::f32)](
                  const Box& box, std::byte* out, Scratch& scratch) {
    const Box of_first = box_in(first, box);
    const Box of_second = box_in(second, box);
    // An operand that fills the box is made first, and waits in the result's own memory.
    const bool first_waits = of_first.size == box.size;
    const bool second_waits = !first_waits && of_second.size == box.size;
    if (first_waits) gather_with_idle_scratch(first, of_first, out, scratch);
    if (second_waits) gather_with_idle_scratch(second, of_second, out, scratch);
    const float* firsts = first_waits ? floats_at(out) : gather_floats(first, of_first, scratch, 1).data();
    const float* seconds =
        second_waits ? floats_at(out) : gather_floats(second, of_second, scratch, 0).data();
    const CopyAxes steps = steps_through(box.size, of_first.size, of_second.size);
    if (combine_runs(arithmetic, firsts, seconds, floats_at(out), steps)) fail_arithmetic(name, fault);
  };
  return computed_mosaic(DType::f32, shape, name, std::move(fill),
                         a.shape == shape || b.shape == shape ? grain_of(a.shape == shape ? a : b) : Shape());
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
  return combined(Arithmetic::add, a, b, shape, "a sum overflows");
}

Mosaic product_of(const Mosaic& a, const Mosaic& b, const Shape& shape) {
  return combined(Arithmetic::multiply, a, b, shape, "a product overflows");
}

Mosaic quotient_of(const Mosaic& a, const Mosaic& b, const Shape& shape) {
  return combined(Arithmetic::divide, a, b, shape, "a divisor is zero, or too near it");
}

Mosaic root_of(const Mosaic& values) {
  auto fill = [squares = casted(values, DType::f32)](const Box& box, std::byte* out, Scratch& scratch) {
    gather_box(squares, box, out, scratch);
    int is_negative = 0;
    for (float& value : std::span(floats_at(out), element_count(box.size))) {
      is_negative |= value < 0 ? 1 : 0;
      value = std::sqrt(value);
    }
    if (is_negative != 0) fail_arithmetic(name_in(squares), "a negative number has no square root");
  };
  return computed_mosaic(DType::f32, values.shape, name_in(values), std::move(fill), grain_of(values));
}

Mosaic exponential_of(const Mosaic& values) {
  auto fill = [exponents = casted(values, DType::f32)](const Box& box, std::byte* out, Scratch& scratch) {
    std::ranges::transform(gather_floats(exponents, box, scratch, 0), floats_at(out), exponential);
  };
  return computed_mosaic(DType::f32, values.shape, name_in(values), std::move(fill), grain_of(values));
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
  return computed_mosaic(DType::f32, values.shape, name_in(values), std::move(fill), grain_of(values));
}

}  // namespace weightport
