#pragma once

#include <span>
#include <vector>

#include "base/crc.hpp"
#include "engine/stream.hpp"

namespace weightport {

// The CRC-32 of each value, gathered as a Sink is handed their bytes.
class Digests {
 public:
  explicit Digests(std::span<const Expression> values) : values_(values), crcs_(values.size()) {}

  void add(std::size_t index, std::uint64_t offset, std::span<const std::byte> bytes) {
    const Expression& value = values_[index];
    crcs_[index].add(bytes, byte_size(value.dtype, value.shape) - offset - bytes.size());
  }

  std::vector<std::uint32_t> values() const {
    std::vector<std::uint32_t> result;
    result.reserve(crcs_.size());
    for (const ScatteredCrc& crc : crcs_) result.push_back(crc.value());
    return result;
  }

 private:
  std::span<const Expression> values_;
  std::vector<ScatteredCrc> crcs_;
};

inline std::vector<std::uint32_t> digests_of(std::span<const Expression> values, Workers& workers) {
  Digests digests(values);
  stream_values(values, workers,
                [&](auto index, auto offset, auto bytes) { digests.add(index, offset, bytes); });
  return digests.values();
}

}  // namespace weightport
