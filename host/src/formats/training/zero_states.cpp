#include "formats/training/zero_states.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "formats/arrays.hpp"
#include "formats/limits.hpp"
#include "formats/pieces/pieces.hpp"
#include "formats/training/saved.hpp"
#include "formats/tree/left_out.hpp"

namespace weightport {
namespace {

constexpr std::array<std::string_view, 6> keys_of_weights{
    "module",        "buffer_names",        "param_shapes",
    "shared_params", "frozen_param_shapes", "frozen_param_fragments"};

// Stages 1 and 2 give one for each group.
std::size_t partition_count(Value given) {
  const std::span<const Value> counts = given.is_sequence() ? given.items() : std::span(&given, 1);
  if (counts.empty() || std::ranges::count(counts, counts.front()) != std::ssize(counts)) {
    fail(Failure::unsupported,
         "its groups are spread over different numbers of ranks, as experts are. Joining those needs the "
         "model's code");
  }
  return count_in(counts.front(), "its partition_count");
}

NamedShapes named_shapes(Graph& graph, Value shapes, TensorTally& tally) {
  if (!shapes.is_mapping()) fail(Failure::damaged, "its parameters' shapes are not a mapping");
  NamedShapes named;
  for (std::size_t i = 0; i < entry_count(shapes); ++i) {
    const Entry entry = entry_at(shapes, i);
    TensorSpec& info = named.emplace_back(TensorSpec{.name = required_name(graph, entry.key)});
    info.shape = in_tensor(info.name, [&] { return integers_of(entry.value, "shape"); });
    tally.add(info);
  }
  return named;
}

void refuse_model_parallel(Graph& graph, Value root) {
  const bool has_experts = !member_of(graph, root, "ds_autoep_layers").items().empty() ||
                           !member_of(graph, root, "autoep_layers").items().empty();
  if (!has_experts && member_of(graph, root, "mp_world_size").integer().value_or(1) <= 1) return;
  fail(Failure::unsupported, "it was trained with {} parallelism. Joining such slices needs the model's code",
       has_experts ? "expert" : "model");
}

}  // namespace

ZeroPartition read_zero_partition(TorchFile& saved, ExpansionTally& expansion) {
  Graph& graph = saved.graph;
  const Value state = member_of(graph, saved.pickle.root, "optimizer_state_dict");
  const Value of_stage_3 = member_of(graph, state, "fp32_flat_groups");
  const Value vectors =
      of_stage_3.is_none() ? member_of(graph, state, "single_partition_of_fp32_groups") : of_stage_3;
  if (member_of(graph, state, "zero_stage").is_none() || !vectors.is_sequence()) {
    fail(Failure::unsupported,
         "it is not the state of a ZeRO optimizer. Without ZeRO, the weights are in "
         "mp_rank_00_model_states.pt: give that file");
  }
  ZeroPartition partition{.is_stage_3 = !of_stage_3.is_none(),
                          .ranks = partition_count(member_of(graph, state, "partition_count"))};
  for (const Value value : vectors.items()) {
    graph.spend(200);
    const Tensor vector = in_tensor("a flat group", [&] { return tensor_in(saved, value); });
    if (!is_floating(vector.dtype)) fail(Failure::damaged, "a flat group is {}", name_of(vector.dtype));
    expansion.add(vector);
    partition.vectors.push_back(row_major_storage(vector, DType::f32));
  }
  for (const Value group : member_of(graph, state, "param_alignment_paddings").items()) {
    graph.spend(5 + group.items().size());
    std::vector<std::uint64_t>& paddings = partition.paddings.emplace_back();
    for (const Value padding : group.items()) paddings.push_back(count_in(padding, "a parameter's padding"));
  }
  partition.other_tensors =
      count_tensors(graph, state) - std::min(count_tensors(graph, state), count_tensors(graph, vectors));
  return partition;
}

ZeroModel read_zero_model(TorchFile& saved, ExpansionTally& expansion, Weights& weights) {
  Graph& graph = saved.graph;
  const Value root = saved.pickle.root;
  refuse_model_parallel(graph, root);
  const Value groups = member_of(graph, root, "param_shapes");
  const Value module = member_of(graph, root, "module");
  if (!groups.is_sequence() || !module.is_mapping()) {
    fail(Failure::unsupported,
         "it has no module, or no list of param_shapes, as in DeepSpeed's earliest versions. Run the "
         "zero_to_fp32.py that was saved with it");
  }
  ZeroModel model{.step = member_of(graph, root, "global_steps").integer()};
  TensorTally shapes_tally;
  for (const Value group : groups.items()) model.groups.push_back(named_shapes(graph, group, shapes_tally));
  if (const Value frozen = member_of(graph, root, "frozen_param_shapes"); !frozen.is_none())
    model.frozen = named_shapes(graph, frozen, shapes_tally);

  TensorTally tally;
  const auto named_tensor = [&](const Entry& entry) {
    std::string name = required_name(graph, entry.key);
    Tensor tensor = in_tensor(name, [&] { return tensor_in(saved, entry.value); });
    tensor.name = std::move(name);
    tally.add(tensor);
    expansion.add(tensor);
    return tensor;
  };
  const Value fragments = member_of(graph, root, "frozen_param_fragments");
  for (std::size_t i = 0; i < entry_count(fragments); ++i) {
    Tensor fragment = named_tensor(entry_at(fragments, i));
    Tensor& place = model.fragments[fragment.name];
    place = std::move(fragment);
  }

  LeftOutReport left_out(graph, weights);
  std::set<std::string> buffer_names;
  for (const Value name : member_of(graph, root, "buffer_names").items())
    buffer_names.insert(required_name(graph, name));
  for (std::size_t i = 0; i < entry_count(module); ++i) {
    if (const Entry entry = entry_at(module, i); entry.value.is_tensor()) {
      Tensor tensor = named_tensor(entry);
      (buffer_names.contains(tensor.name) ? model.buffers : model.parameters).push_back(std::move(tensor));
    } else {
      left_out.add("module." + required_name(graph, entry.key), entry.value);
    }
  }

  // It was once a list of pairs.
  const Value ties = member_of(graph, root, "shared_params");
  for (std::size_t i = 0; i < entry_count(ties); ++i) {
    const Entry tie = ties.is_mapping() ? entry_at(ties, i) : Entry{ties[i][0], ties[i][1]};
    const auto& [name, original] =
        model.ties.emplace_back(required_name(graph, tie.key), required_name(graph, tie.value));
    shapes_tally.add(name + original);
  }
  for (std::size_t i = 0; i < entry_count(root); ++i) {
    const Entry entry = entry_at(root, i);
    if (!entry.value.is_none() && std::ranges::count(keys_of_weights, entry.key.text()) == 0)
      left_out.add(graph.name_of(entry.key).value_or("?"), entry.value);
  }
  weights.globals = python_names(saved.pickle);
  return model;
}

}  // namespace weightport
