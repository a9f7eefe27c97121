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
  Computation(DType result_dtype, Shape result_shape, FillBox fill_box, Shape source_strides = {})
      : dtype(result_dtype),
        shape(std::move(result_shape)),
        fill(std::move(fill_box)),
        grain(std::move(source_strides)) {}

  std::uint64_t size() const override { return byte_size(dtype, shape); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override;

  const DType dtype;
  const Shape shape;
  const FillBox fill;
  const Shape grain;  // how far apart its elements' sources are stored, on each axis; empty if row-major
};

// `name` is that of the input tensor which it comes from.
Mosaic computed_mosaic(DType dtype, const Shape& shape, std::string_view name, FillBox fill,
                       Shape grain = {});

// The computation of which a mosaic is the whole result, as it is; or null.
const Computation* computation_of(const Mosaic& mosaic);

// The strides by which the bytes of a mosaic's largest piece are read, through any computations between.
Shape grain_of(const Mosaic& mosaic);
bool is_transposed(Shape grain);

// A strided view of a row-major tensor, with the place of its first element there and in the output.
struct View {
  std::int64_t from = 0;
  std::int64_t to = 0;
  CopyAxes axes;  // in the tensor's order
};

// What is computed for one part of a view: a box or, without one, `count` elements from the part's first on.
// The part's `from` strides count within that.
using ComputePart = std::function<void(const View& part, const std::optional<Box>& box, std::int64_t count)>;

// Cuts a view into few parts, for each of which at most `most` elements are computed, and few in vain.
void cut_for_computing(const Computation& computation, const View& view, std::int64_t most,
                       const ComputePart& compute);

}  // namespace weightport
