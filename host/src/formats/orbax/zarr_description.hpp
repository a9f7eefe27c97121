// What Zarr's .zarray (version 2) or zarr.json (version 3) says of an array.
#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/compression.hpp"

namespace weightport {

// One stored value holds several chunks, and an index of them.
struct ZarrSharding {
  Shape chunk;
  bool has_index_first = false;
  bool has_checksum = false;
};

struct ZarrArray {
  DType dtype = DType::u8;
  Shape shape;
  Shape cell;  // what one value holds. At the array's edge, that is more than is needed
  std::optional<ZarrSharding> sharding;

  Order order = Order::row_major;
  bool is_big_endian = false;
  std::optional<Compression> compression;
  bool fills_with_zeros = true;

  std::string key_start;  // "c" in version 3
  char key_separator = '.';

  const Shape& chunk() const { return sharding ? sharding->chunk : cell; }
  // Of the value at this place in the grid.
  std::string key_of(const Shape& place) const;
};

// These refuse whatever they do not know, by name.
ZarrArray describe_zarr2(const Json& description);
ZarrArray describe_zarr3(const Json& description);

}  // namespace weightport
