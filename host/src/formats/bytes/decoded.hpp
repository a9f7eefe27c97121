// Random access to bytes whose encoding can only be undone from the start.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/storage.hpp"

namespace weightport {

class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  // Fills `out` with the next bytes, or throws.
  virtual void decode(std::span<std::byte> out) = 0;
  // Called after the last byte. Throws if more follow, or a checksum is wrong.
  virtual void finish() = 0;
  // What it holds, where that may be more than some kilobytes.
  virtual std::size_t memory() const { return 0; }
};

using StartDecoder = std::function<std::unique_ptr<Decoder>(const StoragePtr& encoded)>;

inline constexpr std::size_t largest_window = std::size_t{8} << 20;

// Reads that ascend, give or take `window` bytes, decode each byte once: threads take their turns in no
// exact order, and must not cost a temporary copy of the input. A storage that is read back and
// forth is decoded into an unnamed temporary file, so time stays linear and memory bounded.
// Errors are led by `file_name`.
StoragePtr decoded(StoragePtr encoded, std::uint64_t size, StartDecoder start, std::string file_name,
                   std::uint64_t window = largest_window);

}  // namespace weightport
