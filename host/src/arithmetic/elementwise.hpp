// Arithmetic in F32, with the same bytes on every processor. Operands are of any floating-point type.
#pragma once

#include "engine/mosaic.hpp"

namespace weightport {

// Both have the result's rank, and on each axis its length or 1. These, and the root, throw Failure::misfit
// as they run, for an infinity or NaN that no operand had.
Mosaic sum_of(const Mosaic& a, const Mosaic& b, const Shape& shape);
Mosaic product_of(const Mosaic& a, const Mosaic& b, const Shape& shape);
Mosaic quotient_of(const Mosaic& a, const Mosaic& b, const Shape& shape);

Mosaic root_of(const Mosaic& values);
Mosaic exponential_of(const Mosaic& values);

// Each tile of the values times its scale. Tiles at the far edges may be partial.
Mosaic scaled_by_tiles(const Mosaic& values, const Mosaic& scales, const Shape& tile);

}  // namespace weightport
