#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace weightport {

// Zip's CRC-32 of `bytes`, which follow bytes whose CRC is `before`.
std::uint32_t crc_of(std::span<const std::byte> bytes, std::uint32_t before = 0);

// The CRC of two runs, one after the other.
std::uint32_t crc_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size);

// The CRC of a record whose pieces pass in any order, on any threads. A CRC is linear, so each piece
// adds a term that depends only on its bytes and on how far it is from the end.
class ScatteredCrc {
 public:
  void add(std::span<const std::byte> piece, std::uint64_t bytes_after) {
    value_.fetch_xor(crc_joined(crc_of(piece), 0, bytes_after), std::memory_order_relaxed);
  }

  // The record's CRC, if each of its bytes was added exactly once.
  std::uint32_t value() const { return value_.load(); }

 private:
  std::atomic<std::uint32_t> value_{0};
};

}  // namespace weightport
