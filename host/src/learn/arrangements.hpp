// Finds from a few elements how one side's tensors become the other's.
#pragma once

#include <optional>

#include "learn/pair.hpp"

namespace weightport::learning {

// The fingerprints of the two sides add up to the same, and parts come in their order.
std::optional<Link> find_link(const BySide<Items>& items);

// Where the values allow several arrangements, follows the tensors that allow just one.
void choose_arrangements(Pair& pair);

template <class T>
std::vector<T> permuted(const std::vector<T>& sizes, const Shape& axes) {
  std::vector<T> result;
  result.reserve(axes.size());
  for (const std::int64_t axis : axes) result.push_back(sizes[static_cast<std::size_t>(axis)]);
  return result;
}

// The shape that an arrangement permutes.
Shape permuted_view(const Arrangement& arrangement, const Shape& from, const Shape& to);

}  // namespace weightport::learning
