#pragma once

#include "engine/mosaic.hpp"

namespace weightport {

// Reads a box of a mosaic into `out`, row-major. It needs a fixed amount of memory beside `out`.
// Throws Failure::misfit where a cast would make a finite value infinite.
void gather_box(const Mosaic& mosaic, const Box& box, std::byte* out);

// Reads whole elements of a mosaic's row-major bytes, from `offset` on.
void gather_range(const Mosaic& mosaic, std::uint64_t offset, std::span<std::byte> out);

}  // namespace weightport
