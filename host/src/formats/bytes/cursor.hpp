#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/storage.hpp"

namespace weightport {

// Reads a storage from front to back through a buffer. Passing the end is reported as a truncated file.
class Cursor {
 public:
  explicit Cursor(StoragePtr storage, std::uint64_t position = 0);

  const StoragePtr& storage() const { return storage_; }
  std::uint64_t position() const { return start_ + used_; }
  std::uint64_t remaining() const { return size_ - position(); }

  // Valid until the next call. The caller bounds `count`.
  std::string_view take(std::size_t count) {
    if (count > buffer_.size() - used_) refill(count);
    used_ += count;
    return {buffer_.data() + used_ - count, count};
  }

  // Passes over bytes without reading them.
  void skip(std::uint64_t count);

  std::uint8_t byte() { return static_cast<std::uint8_t>(take(1)[0]); }

  // Unsigned integers of 1 to 8 bytes.
  std::uint64_t little_endian(std::size_t width) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(width).data(), width);
    return value;
  }
  std::uint64_t big_endian(std::size_t width) {
    return __builtin_bswap64(little_endian(width)) >> (64 - 8 * width);
  }

 private:
  void require(std::uint64_t count) const;
  void refill(std::size_t count);

  StoragePtr storage_;
  std::uint64_t size_;
  std::uint64_t start_ = 0;  // of the buffer, in the storage
  std::size_t used_ = 0;
  std::string buffer_;
};

// The signed number in the low `width` bytes.
constexpr std::int64_t sign_extended(std::uint64_t value, std::size_t width) {
  const std::size_t unused = 64 - 8 * width;
  return static_cast<std::int64_t>(value << unused) >> unused;
}

// Exactly this range, which the caller bounds; or a refusal of the file as truncated.
std::string read_bytes(const Storage& storage, std::uint64_t offset, std::size_t count);

}  // namespace weightport
