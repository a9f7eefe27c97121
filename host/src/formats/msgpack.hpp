#pragma once

#include <cstdint>
#include <string_view>

#include "formats/writer.hpp"

namespace weightport {

FileLayout lay_out_msgpack(const FileContents& contents);

// What Flax adds to msgpack.
namespace flax {

// Extension types, whose payload is msgpack again: [shape, dtype, bytes].
inline constexpr std::uint8_t array_extension = 1;
inline constexpr std::uint8_t scalar_extension = 3;

// A larger array is a map with this key, "shape" and "chunks".
inline constexpr std::uint64_t largest_chunk = std::uint64_t{1} << 30;
inline constexpr std::string_view chunked_key = "__msgpack_chunked_array__";

}  // namespace flax
}  // namespace weightport
