#include "lora/updates.hpp"

#include <array>

namespace lora {
namespace {

// How the names of a pair of matrices end.
struct PairEnds {
  std::string_view down;
  std::string_view up;
};

constexpr auto pair_ends = std::to_array<PairEnds>({
    {".lora_A.weight", ".lora_B.weight"},
    {".lora_A.default.weight", ".lora_B.default.weight"},
    {".lora_down.weight", ".lora_up.weight"},
    {".lora.down.weight", ".lora.up.weight"},
    {".lora_linear_layer.down.weight", ".lora_linear_layer.up.weight"},
});

// After a stem such as "attn1.processor.to_q_lora".
constexpr PairEnds processor_ends{".down.weight", ".up.weight"};

struct RoleEnd {
  Role role;
  std::string_view end;
};

constexpr auto other_ends = std::to_array<RoleEnd>({
    {Role::alpha, ".alpha"},
    {Role::mid, ".lora_mid.weight"},
    {Role::dora_scale, ".dora_scale"},
    {Role::magnitude, ".lora_magnitude_vector"},
    {Role::magnitude, ".lora_magnitude_vector.weight"},
    {Role::magnitude, ".lora_magnitude_vector.default"},
    {Role::magnitude, ".lora_magnitude_vector.default.weight"},
    {Role::up_bias, ".lora_B.bias"},
    {Role::up_bias, ".lora_B.default.bias"},
    {Role::embedding_down, ".lora_embedding_A"},
    {Role::embedding_down, ".lora_embedding_A.default"},
    {Role::embedding_up, ".lora_embedding_B"},
    {Role::embedding_up, ".lora_embedding_B.default"},
    {Role::diff, ".diff"},
    {Role::diff, ".w_norm"},
    {Role::diff_b, ".diff_b"},
    {Role::diff_b, ".b_norm"},
    {Role::hada_w1_a, ".hada_w1_a"},
    {Role::hada_w1_b, ".hada_w1_b"},
    {Role::hada_w2_a, ".hada_w2_a"},
    {Role::hada_w2_b, ".hada_w2_b"},
    {Role::hada_t1, ".hada_t1"},
    {Role::hada_t2, ".hada_t2"},
    {Role::lokr_w1, ".lokr_w1"},
    {Role::lokr_w1_a, ".lokr_w1_a"},
    {Role::lokr_w1_b, ".lokr_w1_b"},
    {Role::lokr_w2, ".lokr_w2"},
    {Role::lokr_w2_a, ".lokr_w2_a"},
    {Role::lokr_w2_b, ".lokr_w2_b"},
    {Role::lokr_t2, ".lokr_t2"},
});

std::optional<SplitName> split_at(std::string_view name, std::string_view end, Role role) {
  if (!name.ends_with(end)) return std::nullopt;
  return SplitName{name.substr(0, name.size() - end.size()), role};
}

std::optional<SplitName> split_at(std::string_view name, const PairEnds& ends) {
  const std::optional<SplitName> down = split_at(name, ends.down, Role::down);
  return down ? down : split_at(name, ends.up, Role::up);
}

bool is_a_processors(std::string_view stem) {
  return stem.ends_with("_lora") || stem.ends_with("_lora1") || stem.ends_with("_lora2");
}

// As the update's other tensors are spelt.
std::string_view end_of(Role role, const Update& update) {
  for (const RoleEnd& each : other_ends) {
    if (each.role == role) return each.end;
  }
  const std::string name = update.name();
  PairEnds ends = update.has(Role::alpha) ? pair_ends[2] : pair_ends[0];
  if (is_a_processors(update.stem)) ends = processor_ends;
  for (const PairEnds& each : pair_ends) {
    if (split_at(name, each)) ends = each;
  }
  return role == Role::down ? ends.down : ends.up;
}

}  // namespace

std::optional<Tensor> Update::find(Role role) const {
  const auto found = tensors.find(role);
  return found == tensors.end() ? std::nullopt : std::optional(found->second);
}

Tensor Update::require(Role role) const {
  if (!has(role)) refuse(quote(sentence(stem, end_of(role, *this))), " is missing beside ", quote(name()));
  return tensors.at(role);
}

std::optional<SplitName> split_name(std::string_view name) {
  for (const PairEnds& ends : pair_ends) {
    if (const auto split = split_at(name, ends)) return split;
  }
  for (const auto& [role, end] : other_ends) {
    if (const auto split = split_at(name, end, role)) return split;
  }
  const std::optional<SplitName> split = split_at(name, processor_ends);
  return split && is_a_processors(split->stem) ? split : std::nullopt;
}

Updates read_updates(const Input& input) {
  Updates updates;
  std::map<std::string, std::map<Role, Tensor>> by_stem;
  for (const auto& [name, tensor] : input.tensors()) {
    const std::optional<SplitName> split = split_name(name);
    if (!split) {
      updates.others.push_back(tensor);
      continue;
    }
    const auto [known, is_new] = by_stem[std::string(split->stem)].emplace(split->role, tensor);
    if (!is_new) refuse(quote(known->second.name()), " and ", quote(name), " are for the same module");
  }
  for (auto& [stem, tensors] : by_stem) updates.modules.push_back({stem, std::move(tensors)});
  return updates;
}

std::optional<std::string_view> other_kind(Role role) {
  if (role <= Role::alpha) return std::nullopt;
  if (role == Role::mid) return "a Tucker convolution, which is not one product of two matrices";
  if (role <= Role::magnitude) return "a DoRA adapter, which is not complete without that tensor";
  if (role == Role::up_bias) return "an adapter that changes biases too";
  if (role <= Role::embedding_up) return "an adapter of an embedding";
  if (role <= Role::diff_b) return "an adapter that holds whole differences";
  if (role <= Role::hada_t2) return "a LoHa adapter, which is not one product of two matrices";
  return "a LoKr adapter, which is not one product of two matrices";
}

}  // namespace lora
