#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/writer.hpp"

namespace weightport {

struct ZipRecord {
  std::string name;
  std::string lead;                   // bytes of the writer's own
  std::optional<std::size_t> tensor;  // whose bytes follow them
};

// Stored records, each at a multiple of 64, with true CRCs and a fixed date. Zip64 only where needed.
FileLayout lay_out_zip(std::vector<ZipRecord> records, std::span<const TensorSpec> tensors);

}  // namespace weightport
