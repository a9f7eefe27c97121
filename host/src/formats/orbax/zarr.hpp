#pragma once

#include <functional>
#include <string>

#include "tensor/tensor.hpp"

namespace weightport {

// Reads the Zarr arrays of one store, and holds them together to the limit on chunks.
struct ZarrStore {
  std::function<StoragePtr(const std::string& key)> find;  // null if it is absent
  std::string name;                                        // for the errors that only reading a chunk meets
  bool is_version_3 = false;
  bool has_every_chunk = false;  // otherwise, one that is absent is zeros

  std::uint64_t chunks = 0;
  std::uint64_t chunk_bytes = 0;  // of those that are stored, with what lies beyond an array's edge
};

// A nameless tensor. No chunk is decoded yet.
Tensor read_zarr_array(ZarrStore& store, const std::string& path);

}  // namespace weightport
