// Between floating-point values and the packed dtypes, whose mosaics are of bytes.
#pragma once

#include "engine/mosaic.hpp"

namespace weightport {

// Those that need no measure of each weight's importance.
bool is_encodable(DType dtype);
bool is_decodable(DType dtype);
bool is_decoded_by_ggml(DType dtype);

// Throws Failure::misfit, as it runs, for a value that is not finite or that the type cannot reach.
Mosaic encoded(const Mosaic& values, DType dtype);

// F32. `shape` is that of the values.
Mosaic decoded(const Mosaic& bytes, DType dtype, const Shape& shape);

// MXFP4 from 16 bytes of codes and one of scale for each block. A byte's low nibble is its first code.
Mosaic packed_as_mxfp4(const Mosaic& codes, const Mosaic& scales);

}  // namespace weightport
