// Part of <weightport/host.hpp>.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/tensor.hpp>

namespace weightport {

struct OpenOptions;

// A tensor in the caller's memory, which must stay valid and unchanged while a handle made from it lives.
struct MemoryTensor {
  TensorInfo info;
  Shape strides;  // in elements, none negative; empty for row-major
  const void* data = nullptr;
  // Stands in for `data` where that is costly to provide, as for a tensor on a GPU. It is called once, on
  // any thread, and only if the values are needed.
  std::function<const void*()> fetch;
};

// The weights that were found in a file, a folder or memory. Opening reads the index, not the data.
class WEIGHTPORT_API Checkpoint {
 public:
  // `source` is a file, a folder, a shard index, a URL or hf://OWNER/NAME.
  static Checkpoint open(const std::string& source);
  static Checkpoint open(const std::string& source, const OpenOptions& options);
  static Checkpoint from_memory(std::vector<MemoryTensor> tensors);
  static Checkpoint from_memory(std::vector<MemoryTensor> tensors, const OpenOptions& options);
  // For the Python package, and may change: finds the weights in a tree as in a file. `tree` is JSON, where
  // {"$tensor": N} is tensors[N], {"$tensor": "TYPE"} one that cannot be converted, and {"$other": null} any
  // other object. A tensor or a mapping may have "$attributes". A key's own leading "$" is doubled.
  static Checkpoint from_tree(std::string_view tree, char separator, std::vector<MemoryTensor> tensors,
                              const OpenOptions& options);

  std::vector<TensorInfo> tensors() const;

  struct State;

 private:
  friend struct Access;
  explicit Checkpoint(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace weightport
