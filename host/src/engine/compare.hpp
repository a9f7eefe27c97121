#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "engine/expression.hpp"
#include "engine/workers.hpp"

namespace weightport {

// With both at 0, values agree only where their bytes are equal.
struct Tolerance {
  double absolute = 0;
  double relative = 0;

  bool is_exact() const { return absolute == 0 && relative == 0; }
};

struct NonFinite {
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
};

struct Discrepancy {
  std::uint64_t elements = 0;                                       // that disagree
  std::uint64_t first = std::numeric_limits<std::uint64_t>::max();  // the row-major index of the first
  double max_abs = 0;                                               // over the pairs that are finite
  double max_rel = 0;                                               // the same, where b is not 0
  double squared_error = 0;                                         // the sum, over the same pairs as max_abs
  NonFinite in_a;
  NonFinite in_b;
};

// Compares a[i] with b[i], which have the same shape, and are both complex or both real. Packed ones have one
// dtype, and their bytes must be equal.
std::vector<Discrepancy> compare_values(std::span<const Expression> a, std::span<const Expression> b,
                                        Tolerance tolerance, Workers& workers);

// These stop at the first element that settles the answer.
bool is_identical(const Expression& a, const Expression& b, Workers& workers);
bool is_zero(const Expression& value, Workers& workers);

}  // namespace weightport
