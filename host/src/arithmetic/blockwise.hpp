// Results in which each block comes from a run of the operands alone, so that any blocks can be made apart.
#pragma once

#include "arithmetic/floats.hpp"

namespace weightport {

// Writes `count` blocks, from the one numbered `first`.
using FillBlocks =
    std::function<void(std::int64_t first, std::int64_t count, std::byte* out, Scratch& scratch)>;

// A flat mosaic of `blocks`, each of which stands for `block.elements` values and takes `block.bytes`.
// `fill` may use the scratch's first two operands.
Mosaic blockwise(DType dtype, Block block, std::int64_t blocks, std::string_view name, FillBlocks fill);

// A run of a mosaic's row-major elements, in one of the scratch's operands.
std::span<std::byte> gather_run(const Mosaic& mosaic, std::int64_t first, std::int64_t count,
                                Scratch& scratch, std::size_t operand);

struct FiniteRun {
  std::span<const float> values;
  float largest = 0;  // magnitude
};

// The same for an F32 mosaic that is to be quantised. Refuses NaN and infinity by the tensor's name.
FiniteRun gather_finite(const Mosaic& values, std::int64_t first, std::int64_t count, Scratch& scratch);

}  // namespace weightport
