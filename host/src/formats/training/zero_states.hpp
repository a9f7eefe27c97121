// What DeepSpeed's two kinds of file say.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/expansion.hpp"
#include "formats/pickle/torch_file.hpp"
#include "formats/weights.hpp"

namespace weightport {

// One rank's *_optim_states.pt, apart from the optimizer's own state.
struct ZeroPartition {
  bool is_stage_3 = false;
  std::size_t ranks = 0;
  std::vector<StoragePtr> vectors;  // of F32
  // Elements after each parameter of each group; or no groups.
  std::vector<std::vector<std::uint64_t>> paddings;
  std::uint64_t other_tensors = 0;
};

ZeroPartition read_zero_partition(TorchFile& saved, ExpansionTally& expansion);

using NamedShapes = std::vector<TensorSpec>;

// A *_model_states.pt.
struct ZeroModel {
  std::vector<NamedShapes> groups;
  std::optional<NamedShapes> frozen;  // nothing where DeepSpeed did not list them
  std::map<std::string, Tensor> fragments;
  std::vector<Tensor> buffers;
  std::vector<Tensor> parameters;                         // in training precision, or placeholders
  std::vector<std::pair<std::string, std::string>> ties;  // a name, and the one that it copies
  std::optional<std::int64_t> step;
};

// What else the file holds is reported in `weights`.
ZeroModel read_zero_model(TorchFile& saved, ExpansionTally& expansion, Weights& weights);

}  // namespace weightport
