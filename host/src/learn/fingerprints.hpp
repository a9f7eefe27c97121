// The only step that reads all the values, until the recipe is verified.
#pragma once

#include "engine/gather.hpp"
#include "engine/workers.hpp"
#include "learn/pair.hpp"

namespace weightport::learning {

// Floating-point values count as they are after a cast to `precision`.
void take_fingerprints(const Items& items, DType precision, Workers& workers);

// The sum of each slice along an axis, on the calling thread.
std::vector<std::uint64_t> sums_along(const Item& item, std::size_t axis, Workers& workers);

// The hashes of single elements, by their row-major index.
class Elements {
 public:
  explicit Elements(const Item& item);
  std::uint64_t at(std::int64_t index);

 private:
  Mosaic mosaic_;
  DType precision_;
  std::vector<std::byte> whole_;  // of a small tensor
  Scratch scratch_;
};

}  // namespace weightport::learning
