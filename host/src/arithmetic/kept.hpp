// Values that many boxes of a computation need, such as an adapter's matrices and a weight's norms.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "arithmetic/floats.hpp"

namespace weightport {

// Memory that all jobs of a process share. Values that find none are made again for each box, which takes
// longer and gives the same bytes.
class Allowance {
 public:
  explicit constexpr Allowance(std::int64_t bytes) : left_(bytes) {}

  bool take(std::int64_t bytes);
  void give_back(std::int64_t bytes) { left_ += bytes; }

 private:
  std::atomic<std::int64_t> left_;
};

struct StridedFloats {
  const float* first = nullptr;
  Shape strides;
};

// A mosaic as F32, of which each block of row-major elements is made once, when it is first needed.
class Kept {
 public:
  Kept(const Mosaic& values, std::int64_t block, Allowance& allowance);
  Kept(const Kept&) = delete;
  Kept& operator=(const Kept&) = delete;
  ~Kept();

  // Any number of threads may call this at once. It may use that one of the scratch's operands.
  StridedFloats read(const Box& box, Scratch& scratch, std::size_t operand);

 private:
  struct Block {
    std::mutex mutex;
    std::atomic<bool> is_made{false};
  };

  float* memory();
  void make(float* values, std::int64_t first_block, std::int64_t last_block, Scratch& scratch);

  Mosaic values_;
  Shape strides_;
  std::int64_t count_;
  std::int64_t block_;
  Allowance& allowance_;
  std::mutex mutex_;  // for the next three, until there is memory
  Buffer buffer_;
  float* memory_ = nullptr;
  std::vector<Block> blocks_;
};

// The same as a mosaic.
Mosaic kept_mosaic(const Mosaic& values, std::int64_t block, Allowance& allowance);

}  // namespace weightport
