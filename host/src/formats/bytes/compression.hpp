#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "formats/bytes/decoded.hpp"

namespace weightport {

// gzip and zstd may be several streams, one after another. The checksums that they have are compared.
enum class Compression : std::uint8_t { deflate, gzip, zstd };

class Decompressor : public Decoder {
 public:
  // For bytes of unknown length: returns how many it gave, which is fewer than fit only at their end.
  virtual std::size_t fill(std::span<std::byte> out) = 0;
};

// `subject` begins the sentence of an error: "the record 'x'".
std::unique_ptr<Decompressor> start_decompressing(Compression method, StoragePtr packed, std::string subject);

}  // namespace weightport
