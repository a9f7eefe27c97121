// Expressions that compute values (docs/plans.md). The host streams them, in F32 and with the same bytes
// anywhere.
#pragma once

#include <weightport/sdk/tensor.hpp>

namespace weightport::sdk {

// F32 values, row-major. Unlike a `fill`, it is not reported to the user.
Tensor literal(const std::vector<float>& values, Shape shape);
inline Tensor scalar(float value) { return literal({value}, {}); }

// These take any floating-point types, broadcast as NumPy does, and give F32.
Tensor add(const Tensor& a, const Tensor& b);
Tensor multiply(const Tensor& a, const Tensor& b);
Tensor divide(const Tensor& a, const Tensor& b);
Tensor exp(const Tensor& tensor);
Tensor sqrt(const Tensor& tensor);

// The axis stays, with a length of 1, so that the sums broadcast against the tensor.
Tensor sum(const Tensor& tensor, size_t axis);

// [M, K] times [K, N].
Tensor matmul(const Tensor& a, const Tensor& b);

// Whether it is a type such as "Q4_K" or "MXFP4". Such a tensor's rows can be moved, but not its columns.
bool is_packed(std::string_view dtype);

// To "Q4_0", "Q4_1", "Q5_0", "Q5_1" or "Q8_0", for rows of a multiple of 32; or "Q2_K" to "Q6_K", of 256.
Tensor quantize(const Tensor& tensor, const std::string& dtype);

// A packed tensor as F32; any other as it is.
Tensor dequantize(const Tensor& tensor);

// MXFP4 [..., 32 * N], from U8 codes [..., N, 16] and U8 scales [..., N] as transformers stores them.
Tensor pack_mxfp4(const Tensor& codes, const Tensor& scales);

// MLX's quantisation, for rows of a multiple of `group`.
struct AffineTensors {
  Tensor codes;   // U32
  Tensor scales;  // F32
  Tensor biases;  // F32
};
AffineTensors quantize_affine(const Tensor& tensor, int64_t bits, int64_t group);

}  // namespace weightport::sdk
