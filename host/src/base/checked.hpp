// Arithmetic on sizes and offsets that come from a file. Results stay below 2^62, so they also fit a
// signed integer, and two of them can be added without a further check.
#pragma once

#include <cstdint>

#include "base/error.hpp"

namespace weightport {

inline constexpr std::uint64_t largest_size = std::uint64_t{1} << 62;

inline std::uint64_t checked_add(std::uint64_t a, std::uint64_t b) {
  std::uint64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum) || sum >= largest_size) {
    fail(Failure::limit, "a size or offset is too large to be real ({} + {})", a, b);
  }
  return sum;
}

inline std::uint64_t checked_multiply(std::uint64_t a, std::uint64_t b) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product >= largest_size) {
    fail(Failure::limit, "a size or offset is too large to be real ({} x {})", a, b);
  }
  return product;
}

// Whether [offset, offset + size) lies within [0, limit), without a sum that could wrap.
constexpr bool lies_within(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

}  // namespace weightport
