// PyTorch's tensors in a pickle.
#pragma once

#include <functional>
#include <string>

#include "formats/tree/graph.hpp"
#include "tensor/tensor.hpp"

namespace weightport {

// Refuses anything but a whole number, naming `what`.
std::uint64_t count_in(Value value, std::string_view what);

// `type` is a storage's class, without its module.
std::size_t storage_element_size(std::string_view type);
StoragePtr storage_view(StoragePtr whole, std::string_view type, Value offset, Value count);

// The persistent id ("storage", class, key, location, count).
struct StorageId {
  std::string_view type;  // the class, without its module
  std::string key;
  std::uint64_t count = 0;  // of elements
  Value view;  // (key, offset, count) in the oldest files, where a storage may lie within another

  explicit StorageId(Graph& graph, Value id);
  std::size_t element_size() const { return storage_element_size(type); }
  // Its own share of the bytes that were saved under its key.
  StoragePtr within(StoragePtr saved) const;
};

struct TorchStorage {
  std::string_view type;
  StoragePtr bytes;
  bool big_endian = false;
};

// Finds the bytes for what a pickle gives a tensor as its storage.
using OpenStorage = std::function<TorchStorage(const Node& storage)>;

// Any node of the kind `tensor`, NumPy's included. Refuses those that cannot be converted.
Tensor pickled_tensor(Graph& graph, const Node& node, const OpenStorage& open, const std::string& file_name);

}  // namespace weightport
