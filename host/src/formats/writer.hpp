// A writer moves no tensor data. It says where each tensor's bytes go and writes what frames them, so
// that the engine can fill a file in any order, from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "formats/typed_metadata.hpp"
#include "tensor/spec.hpp"

namespace weightport {

// A PyTorch file that is {key: the tensors, ...beside} and not a flat mapping.
struct Wrapper {
  std::string key;
  Json beside = Json::object();
};

struct FileContents {
  std::span<const TensorSpec> tensors;  // unique names; they outlive the layout
  // The table of formats says which keep these.
  std::map<std::string, std::string> metadata;
  std::optional<Wrapper> wrapper;
  const Json* module_metadata = nullptr;  // as in Weights
  std::map<std::string_view, const TypedValue*> typed_metadata;

  struct Split {
    std::size_t number = 0;  // from 0
    std::size_t count = 1;
    std::size_t tensors = 0;  // of all the splits

    bool operator==(const Split&) const = default;
  };
  Split split;
};

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

using WriteAt = std::function<void(std::uint64_t offset, std::span<const std::byte> bytes)>;

struct FileLayout {
  std::uint64_t size = 0;
  // For each tensor, in the order given, where its row-major bytes start.
  std::vector<std::uint64_t> offsets;
  // Those that are not one run, by their number: the places that take their bytes one after another.
  std::map<std::size_t, std::vector<Extent>> chunks;
  bool needs_crcs = false;
  // Writes all else, once the data is there. `crcs` has each tensor's CRC-32 if needs_crcs is set.
  // Bytes that nobody writes are zero.
  std::function<void(const WriteAt& write, std::span<const std::uint32_t> crcs)> write_framing;
};

}  // namespace weightport
