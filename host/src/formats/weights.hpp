#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/input_file.hpp"
#include "base/json.hpp"
#include "tensor/tensor.hpp"

namespace weightport {

// Something in the input that is not among the weights: an optimizer, an epoch, a configuration.
struct LeftOut {
  std::string name;
  std::uint64_t tensors = 0;  // how many it holds
};

// The weights that were found in a file or folder, with what stood around them.
struct Weights {
  // "safetensors", "pytorch", "pytorch-legacy", "pickle", "msgpack", "npz" or "memory".
  std::string format;
  // At least one, with unique UTF-8 names, each within its storage, in the input's order.
  std::vector<Tensor> tensors;
  std::string found_under;  // the keys that lead to the weights, joined by "."; empty for the whole tree
  std::vector<LeftOut> left_out;
  std::map<std::string, std::string> metadata;  // a safetensors header's
  Json values = Json::object();                 // the small plain values that were left out, by name
  std::vector<std::string> globals;             // the Python names in a pickle, sorted
  // The number of model-parallel parts, or 0. Part K's names start with "part.K.", from K = 0.
  unsigned parts = 0;
  std::vector<std::shared_ptr<const InputFile>> files;  // every file that a tensor is read from
};

// Opens a file, a shard index or a folder, choosing the reader by content. `select` is as in OpenOptions.
// Every error names the file.
Weights read_weights(const std::filesystem::path& path, const std::string& select);

}  // namespace weightport
