#pragma once

#include <cstdint>
#include <string_view>

namespace weightport::zip {

inline constexpr std::string_view local_header = "PK\x03\x04";
inline constexpr std::string_view directory_entry = "PK\x01\x02";
inline constexpr std::string_view end_record = "PK\x05\x06";
inline constexpr std::string_view zip64_end_record = "PK\x06\x06";
inline constexpr std::string_view zip64_locator = "PK\x06\x07";

inline constexpr std::size_t local_header_size = 30;
inline constexpr std::size_t directory_entry_size = 46;
inline constexpr std::size_t end_record_size = 22;
inline constexpr std::size_t zip64_end_record_size = 56;
inline constexpr std::size_t zip64_locator_size = 20;

inline constexpr std::uint16_t zip64_field = 1;
// Stands in a 32-bit field for a value that is in the zip64 field.
inline constexpr std::uint64_t in_zip64_field = 0xffffffff;

inline constexpr std::uint16_t stored = 0;
inline constexpr std::uint16_t deflated = 8;

}  // namespace weightport::zip
