#pragma once

#include <cstddef>
#include <span>
#include <weightport/tensor.hpp>

#include "kernels/kernels.hpp"

namespace weightport {

// An overflow is a finite value that became infinite.
enum class CastOutcome { sound, nan, overflow };

// Converts `count` values from any floating-point type to f64, f32, f16 or bf16, as PyTorch does.
[[nodiscard]] CastOutcome cast_values(DType from, const std::byte* in, DType to, std::byte* out,
                                      std::size_t count, const Kernels& kernels = best_kernels());

// The values of any dtype, one for each element, two for a complex one, and one for each byte of a packed
// one. `out` has room for them.
void values_as_doubles(DType dtype, std::span<const std::byte> in, double* out);

// Of a type that can be cast to. The sign of a zero does not count.
bool has_non_zero(DType dtype, std::span<const std::byte> values);

bool has_non_finite(DType dtype, std::span<const std::byte> values);

}  // namespace weightport
