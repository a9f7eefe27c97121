#pragma once

#include <weightport/tensor.hpp>

namespace weightport {

// More axes than any framework makes. It bounds the recursion and the work for each tensor.
inline constexpr std::size_t highest_rank = 32;

// Real floating-point types, the ones that a cast applies to.
bool is_floating(DType dtype);

bool is_float8(DType dtype);

bool is_signed_integer(DType dtype);

// Throws where an axis is negative, the rank is too high, or the product of the axes that are not 0
// passes 2^62.
std::uint64_t element_count(const Shape& shape);

inline std::uint64_t byte_size(const TensorInfo& info) { return byte_size(info.dtype, info.shape); }

Shape row_major_strides(const Shape& shape);

}  // namespace weightport
