#pragma once

#include <cstdint>

#include "tensor/tensor.hpp"

namespace weightport {

// Holds the work of reading some tensors in proportion to their input's size. Views cost a file almost
// nothing, however many bytes they stand for and however far apart those lie.
class ExpansionTally {
 public:
  explicit ExpansionTally(std::uint64_t input_size) : input_size_(input_size) {}

  // Throws Failure::limit.
  void add(const Tensor& tensor);

 private:
  std::uint64_t input_size_;
  std::uint64_t bytes_ = 0;
  std::uint64_t pieces_ = 0;
};

}  // namespace weightport
