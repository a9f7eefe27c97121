// To and from MLX's quantisation.
#pragma once

#include "engine/mosaic.hpp"
#include "kernels/kernels.hpp"

namespace weightport {

// Codes fill U32 words from the lowest bit on. The other two are F32.
Mosaic affine_result(const Mosaic& values, Affine scheme, AffineResult result);

// F32.
Mosaic affine_values(const Mosaic& codes, const Mosaic& scales, const Mosaic& biases, Affine scheme);

}  // namespace weightport
