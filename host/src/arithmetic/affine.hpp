// MLX's quantisation: each group of values is code * scale + bias, and the three are separate tensors.
#pragma once

#include "engine/mosaic.hpp"

namespace weightport {

struct Affine {
  std::int64_t bits = 4;    // from 2 to 8
  std::int64_t group = 64;  // a multiple of 32
};

enum class AffineResult { codes, scales, biases };

// Codes fill U32 words from the lowest bit on. The other two are F32.
Mosaic affine_result(const Mosaic& values, Affine scheme, AffineResult result);

// F32.
Mosaic affine_values(const Mosaic& codes, const Mosaic& scales, const Mosaic& biases, Affine scheme);

}  // namespace weightport
