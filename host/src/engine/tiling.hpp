#pragma once

#include "engine/mosaic.hpp"

namespace weightport {

// A call to read costs about as much as this many more bytes in it, so a narrower gap is read through.
inline constexpr std::int64_t read_call_bytes = 6 << 10;

// The size of the boxes in which a mosaic is best moved, with up to `most_bytes` in each.
Shape tile_size(const Mosaic& mosaic, std::uint64_t most_bytes);

}  // namespace weightport
