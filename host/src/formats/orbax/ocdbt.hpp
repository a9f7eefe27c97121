// TensorStore's key-value store: a manifest, a B+tree, and values in its leaves or in other files.
// It is specified at https://google.github.io/tensorstore/kvstore/ocdbt.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/storage.hpp"

namespace weightport {

inline constexpr std::string_view ocdbt_manifest = "manifest.ocdbt";

// Gives a file by its path from the store's folder, or throws.
using OpenStoreFile = std::function<StoragePtr(const std::string& path)>;

struct OcdbtEntry {
  std::string key;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::size_t holder = 0;
};

// What holds values: a file, or a leaf's own bytes.
struct OcdbtHolder {
  std::string path;
  StoragePtr bytes;
};

// The newest version's keys. A file that only holds values is not opened until one of them is asked for.
class Ocdbt {
 public:
  explicit Ocdbt(OpenStoreFile open);

  // Null if there is no such key.
  StoragePtr find(std::string_view key) const;

 private:
  class Reader;

  OpenStoreFile open_;
  std::vector<OcdbtEntry> entries_;  // sorted
  std::vector<OcdbtHolder> holders_;
};

}  // namespace weightport
