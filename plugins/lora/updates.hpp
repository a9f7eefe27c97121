// An adapter's tensors, gathered by module. The ends of their names tell that, whatever the model.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk.hpp>

namespace lora {

using namespace weightport::sdk;

// Each kind of adapter has its roles together.
enum class Role : uint8_t {
  down,
  up,
  alpha,
  mid,
  dora_scale,
  magnitude,
  up_bias,
  embedding_down,
  embedding_up,
  diff,
  diff_b,
  hada_w1_a,
  hada_w1_b,
  hada_w2_a,
  hada_w2_b,
  hada_t1,
  hada_t2,
  lokr_w1,
  lokr_w1_a,
  lokr_w1_b,
  lokr_w2,
  lokr_w2_a,
  lokr_w2_b,
  lokr_t2,
};

// What an adapter holds for one module.
struct Update {
  std::string stem;  // the adapter's name for the module
  std::map<Role, Tensor> tensors{};

  bool has(Role role) const { return tensors.contains(role); }
  std::optional<Tensor> find(Role role) const;

  // Refuses by the name that the tensor would have.
  Tensor require(Role role) const;

  // The name of one of its tensors, for messages.
  std::string name() const { return tensors.begin()->second.name(); }
};

struct Updates {
  std::vector<Update> modules;  // sorted by stem
  std::vector<Tensor> others;   // whose names end as no adapter's do
};

Updates read_updates(const Input& input);

struct SplitName {
  std::string_view stem;
  Role role;
};

std::optional<SplitName> split_name(std::string_view name);

// What a tensor of this role makes of an adapter, if that is more than a plain LoRA.
std::optional<std::string_view> other_kind(Role role);

}  // namespace lora
