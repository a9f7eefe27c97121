// Sums over an axis. Each adds its terms from the first to the last, so its bytes depend on neither the box
// nor the processor. Both give F32, and throw Failure::misfit, as they run, for a result that is not finite.
#pragma once

#include "engine/mosaic.hpp"
#include "kernels/kernels.hpp"

namespace weightport {

// The axis stays, with a length of 1. It may be long, so it is summed in F64.
Mosaic sums_along(const Mosaic& values, std::size_t axis);

// [M, K] times [K, N]. Each product and each sum is rounded to F32.
Mosaic matrix_product(const Mosaic& left, const Mosaic& right, const Kernels& kernels = best_kernels());

}  // namespace weightport
