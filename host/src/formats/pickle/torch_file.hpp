// What torch.save writes: a zip archive, or before 1.6 a row of pickles.
#pragma once

#include <string>

#include "formats/pickle/torch_tensors.hpp"
#include "formats/pickle/unpickle.hpp"

namespace weightport {

class Probe;
class ZipArchive;

bool is_pickle(Probe& file);
bool is_pytorch_zip(Probe& file);
bool is_pytorch_legacy(Probe& file);

// The folder that holds a PyTorch archive's records, with its slash.
std::string torch_root_folder(const ZipArchive& archive);

// Of a legacy file whose whole value is a storage.
TorchStorage only_storage_in(Graph& graph, const StoragePtr& file);

// A file's objects, and the way to their tensors' bytes. The probe outlives it, and the tensors outlive both.
class TorchFile {
 public:
  explicit TorchFile(Probe& file);
  TorchFile(const TorchFile&) = delete;
  TorchFile& operator=(const TorchFile&) = delete;

  Tensor tensor_of(const Node& node) { return pickled_tensor(graph, node, open, name_); }

  Graph graph;
  Pickle pickle;
  OpenStorage open;

 private:
  std::string name_;
};

}  // namespace weightport
