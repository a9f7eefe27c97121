#pragma once

#include <functional>
#include <optional>

#include "engine/gather.hpp"
#include "engine/strided_copy.hpp"

namespace weightport {

// Writes one box of a result into `out`, row-major. Any number of threads call it at once, each with a
// scratch of its own. The engine asks for no more than a megabyte at a time.
using FillBox = std::function<void(const Box& box, std::byte* out, Scratch& scratch)>;

// A tensor that is computed box by box and never held. Pieces view it as if it were stored row-major.
class Computation : public Storage {
 public:
  Computation(DType result_dtype, Shape result_shape, FillBox fill_box)
      : dtype(result_dtype), shape(std::move(result_shape)), fill(std::move(fill_box)) {}

  std::uint64_t size() const override { return byte_size(dtype, shape); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override;

  const DType dtype;
  const Shape shape;
  const FillBox fill;
};

// `name` is that of the input tensor which it comes from.
Mosaic computed_mosaic(DType dtype, const Shape& shape, std::string_view name, FillBox fill);

// The least box of a row-major tensor that holds a view which starts at element `first`. The view's `from`
// strides then count within that box. Nothing, and no change, where one of its axes spans several of the
// tensor's.
std::optional<Box> box_around(const Shape& shape, std::int64_t first, CopyAxes& view);

}  // namespace weightport
