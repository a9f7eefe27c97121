#pragma once

#include <boost/crc.hpp>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace weightport {

inline constexpr std::size_t crc32c_size = 4;

// Whether the bytes end with the CRC-32C of those before it. Only indexes have one, so a table is fast
// enough.
inline bool ends_with_own_crc32c(std::string_view bytes) {
  if (bytes.size() < crc32c_size) return false;
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size() - crc32c_size);
  std::uint32_t saved = 0;
  std::memcpy(&saved, bytes.data() + bytes.size() - crc32c_size, crc32c_size);
  return crc.checksum() == saved;
}

}  // namespace weightport
