#include "formats/expansion.hpp"

#include <algorithm>

#include "formats/limits.hpp"

namespace weightport {
namespace {

// The runs of a view that lie so far apart that each takes a read of its own.
std::uint64_t far_pieces(const Tensor& tensor) {
  if (element_count(tensor.shape) == 0) return 0;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> axes;  // stride in bytes, and length
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] > 1)
      axes.emplace_back(tensor.strides[axis] * element_size(tensor.dtype), tensor.shape[axis]);
  }
  std::ranges::sort(axes);
  std::uint64_t run = element_size(tensor.dtype);
  std::uint64_t pieces = 1;
  for (const auto& [stride, length] : axes) {
    if (pieces == 1 && stride <= run + far_piece_gap) {
      run += stride * (length - 1);
    } else {
      pieces *= length;
    }
  }
  return pieces;
}

}  // namespace

void ExpansionTally::add(const Tensor& tensor) {
  bytes_ = checked_add(bytes_, byte_size(tensor));
  check_expansion("bytes and those before it, with broadcast and shared views written out,", bytes_,
                  input_size_);
  pieces_ += far_pieces(tensor);
  if (const std::uint64_t most = most_far_pieces + (input_size_ / bytes_per_far_piece); pieces_ > most) {
    fail(Failure::limit,
         "it and the views before it are scattered in {} pieces; the limit for an input of this size is {}. "
         "Save them after calling contiguous()",
         pieces_, most);
  }
}

}  // namespace weightport
