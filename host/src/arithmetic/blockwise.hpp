// Results in which each block comes from a run of the operands alone, so that any blocks can be made apart.
#pragma once

#include "arithmetic/floats.hpp"

namespace weightport {

// Writes a box of blocks, row-major. Its last axis counts blocks.
using FillBlocks = std::function<void(const Box& blocks, std::byte* out, Scratch& scratch)>;

// A mosaic with a block for each `per_block` elements in the rows of `operand`. A block stands for
// `block.elements` values and takes `block.bytes`. `fill` may use the scratch's first two operands.
Mosaic blockwise(DType dtype, Block block, const Mosaic& operand, std::int64_t per_block, FillBlocks fill);

// What a box of blocks has of a mosaic with `per_block` elements for each, in one of the scratch's operands.
std::span<std::byte> gather_blocks(const Mosaic& mosaic, Box blocks, std::int64_t per_block, Scratch& scratch,
                                   std::size_t operand);

// Writes the blocks for these weights, and returns whether they hold them.
using Encode = std::function<bool(BlockValues weights, std::byte* out)>;

// Throws Failure::misfit, as it runs and by the tensor's name, for NaN, infinity, or a value that is "too
// large" and then `purpose`.
Mosaic quantised(const Mosaic& values, DType dtype, Block block, std::string purpose, Encode encode);

}  // namespace weightport
