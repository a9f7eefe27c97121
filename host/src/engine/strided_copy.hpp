#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernels.hpp"

namespace weightport {

// One axis of a copy, with its strides in elements on either side.
struct CopyAxis {
  std::int64_t length = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
};
using CopyAxes = std::vector<CopyAxis>;

// The same copy with the fewest axes, in the source's order, the outermost first. Broadcast axes are
// outermost.
CopyAxes in_source_order(CopyAxes axes);

// Calls visit(from, to) with both offsets of every position, the last axis varying fastest.
template <class Visit>
void for_each_position(std::span<const CopyAxis> axes, const Visit& visit, std::int64_t from = 0,
                       std::int64_t to = 0) {
  if (axes.empty()) return visit(from, to);
  const CopyAxis& axis = axes.front();
  for (std::int64_t i = 0; i < axis.length; ++i) {
    if (axes.size() == 1) {
      visit(from + (i * axis.from), to + (i * axis.to));
    } else {
      for_each_position(axes.subspan(1), visit, from + (i * axis.from), to + (i * axis.to));
    }
  }
}

// Copies elements of 1, 2, 4 or 8 bytes between two strided arrays that do not overlap.
void strided_copy(const std::byte* from, std::byte* to, const CopyAxes& axes, std::size_t element_size,
                  const Kernels& kernels = best_kernels());

}  // namespace weightport
