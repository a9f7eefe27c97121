#pragma once

#include <cmath>

#include "engine/compare.hpp"

namespace weightport {

// All but `non_finite` are of the finite values alone. The parts of a complex element are two values.
struct Statistics {
  std::uint64_t count = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double mean = 0;
  double squared_deviations = 0;
  NonFinite non_finite;

  double deviation() const { return std::sqrt(squared_deviations / static_cast<double>(count)); }
  double sum_of_squares() const { return squared_deviations + (static_cast<double>(count) * mean * mean); }
};

// One for each value, in one pass. None is packed.
std::vector<Statistics> statistics_of(std::span<const Expression> values, Workers& workers);

}  // namespace weightport
