// What writers make the bytes around tensors with.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace weightport {

inline void put_little_endian(std::string& out, std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) out += static_cast<char>(value >> (8 * i));
}

inline void put_big_endian(std::string& out, std::uint64_t value, std::size_t width) {
  for (std::size_t i = width; i-- > 0;) out += static_cast<char>(value >> (8 * i));
}

// What must follow `size` bytes to reach a multiple of `alignment`.
constexpr std::size_t padding_after(std::uint64_t size, std::size_t alignment) {
  return (alignment - size % alignment) % alignment;
}

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace weightport
