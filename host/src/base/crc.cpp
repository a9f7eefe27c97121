#include "base/crc.hpp"

#include <libdeflate.h>
#include <zlib.h>

namespace weightport {

std::uint32_t crc_of(std::span<const std::byte> bytes, std::uint32_t before) {
  // Given a null pointer, libdeflate starts again from 0.
  return bytes.empty() ? before : libdeflate_crc32(before, bytes.data(), bytes.size());
}

std::uint32_t crc_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  return static_cast<std::uint32_t>(crc32_combine(first, second, static_cast<z_off_t>(second_size)));
}

}  // namespace weightport
