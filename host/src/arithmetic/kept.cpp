#include "arithmetic/kept.hpp"

#include <algorithm>

namespace weightport {
namespace {

constexpr std::int64_t float_bytes = sizeof(float);

}  // namespace

bool Allowance::take(std::int64_t bytes) {
  std::int64_t left = left_;
  while (left >= bytes && !left_.compare_exchange_weak(left, left - bytes)) {
  }
  return left >= bytes;
}

Kept::Kept(const Mosaic& values, std::int64_t block, Allowance& allowance)
    : values_(casted(values, DType::f32)),
      strides_(row_major_strides(values.shape)),
      count_(static_cast<std::int64_t>(byte_size(DType::f32, values.shape)) / float_bytes),
      block_(block),
      allowance_(allowance) {}

Kept::~Kept() {
  if (memory_ != nullptr) allowance_.give_back(count_ * float_bytes);
}

// It asks again at each box, since the tensor before this one may still hold the allowance.
float* Kept::memory() {
  const std::scoped_lock lock(mutex_);
  if (memory_ != nullptr || !allowance_.take(count_ * float_bytes)) return memory_;
  blocks_ = std::vector<Block>(((count_ - 1) / block_) + 1);
  return memory_ = floats_at(buffer_.with_room_for(count_ * float_bytes));
}

// Threads that need the same blocks share the work: each first makes those that no other is making.
void Kept::make(float* values, std::int64_t first_block, std::int64_t last_block, Scratch& scratch) {
  for (const bool waits : {false, true}) {
    for (std::int64_t number = first_block; number <= last_block; ++number) {
      Block& block = blocks_[number];
      if (block.is_made) continue;
      const auto lock =
          waits ? std::unique_lock(block.mutex) : std::unique_lock(block.mutex, std::try_to_lock);
      if (!lock || block.is_made) continue;
      const std::int64_t first = number * block_;
      const std::span floats(values + first, std::min(block_, count_ - first));
      gather_range(values_, first * float_bytes, std::as_writable_bytes(floats), scratch);
      block.is_made = true;
    }
  }
}

StridedFloats Kept::read(const Box& box, Scratch& scratch, std::size_t operand) {
  float* values = memory();
  if (values == nullptr)
    return {gather_floats(values_, box, scratch, operand).data(), row_major_strides(box.size)};
  std::int64_t first = 0;
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < strides_.size(); ++axis) {
    first += box.start[axis] * strides_[axis];
    last += (box.start[axis] + box.size[axis] - 1) * strides_[axis];
  }
  make(values, first / block_, last / block_, scratch);
  return {values + first, strides_};
}

Mosaic kept_mosaic(const Mosaic& values, std::int64_t block, Allowance& allowance) {
  auto fill = [kept = std::make_shared<Kept>(values, block, allowance)](const Box& box, std::byte* out,
                                                                        Scratch& scratch) {
    const StridedFloats found = kept->read(box, scratch, 0);
    const Shape dense = row_major_strides(box.size);
    CopyAxes axes;
    for (std::size_t axis = 0; axis < dense.size(); ++axis)
      axes.push_back({box.size[axis], found.strides[axis], dense[axis]});
    strided_copy(reinterpret_cast<const std::byte*>(found.first), out, axes, sizeof(float));
  };
  return computed_mosaic(DType::f32, values.shape, name_in(values), std::move(fill));
}

}  // namespace weightport
