#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>

#include "base/storage.hpp"

namespace weightport {

// Bytes in memory, which `provide` makes or finds when they are first read. Whatever it captures lives as
// long as the storage.
class LazyMemory final : public Storage {
 public:
  LazyMemory(std::uint64_t size, std::function<const std::byte*()> provide)
      : size_(size), provide_(std::move(provide)) {}

  std::uint64_t size() const override { return size_; }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    if (!out.empty()) std::copy_n(data() + offset, out.size(), out.begin());
  }

 private:
  const std::byte* data() const {
    const std::scoped_lock lock(mutex_);
    if (data_ == nullptr) data_ = provide_();
    return data_;
  }

  std::uint64_t size_;
  std::function<const std::byte*()> provide_;
  mutable std::mutex mutex_;
  mutable const std::byte* data_ = nullptr;
};

}  // namespace weightport
