#pragma once

#include <array>
#include <functional>
#include <memory>

#include "engine/buffer.hpp"
#include "engine/mosaic.hpp"

namespace weightport {

// Where values wait between their reading and their place, in a fixed amount of memory. A thread keeps it
// from box to box, since new memory costs a fault for each page.
struct Scratch {
  std::array<Buffer, 2> buffers;
  std::array<Buffer, 3> operands;  // of a computation
  std::unique_ptr<Scratch> inner;  // for the computations that this one's reading runs
  bool cast_found_nan = false;     // since its owner last cleared this
};

// Reads a box of a mosaic into `out`, row-major.
// Throws Failure::misfit where a cast would make a finite value infinite.
void gather_box(const Mosaic& mosaic, const Box& box, std::byte* out, Scratch& scratch);

// Reads whole elements of a mosaic's row-major bytes, from `offset` on.
void gather_range(const Mosaic& mosaic, std::uint64_t offset, std::span<std::byte> out, Scratch& scratch);
void gather_range(const Mosaic& mosaic, std::uint64_t offset, std::span<std::byte> out);

// Cuts a range of row-major bytes into a few boxes, and calls `fill` with each and its place in `out`.
void fill_by_boxes(DType dtype, const Shape& shape, std::uint64_t offset, std::span<std::byte> out,
                   const std::function<void(const Box& box, std::byte* out)>& fill);

}  // namespace weightport
