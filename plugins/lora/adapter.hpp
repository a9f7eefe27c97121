// An adapter's tensors, gathered by module and checked.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lora/names.hpp"

namespace lora {

// How the names of a module's two matrices end. An attention processor's stand for the end of the path too.
struct Spelling {
  std::string_view down;
  std::string_view up;
  std::string_view end_of_path{};
};

inline constexpr std::string_view kohya_alpha = ".alpha";
inline constexpr std::array<Spelling, 1> kohya_spellings{{{".lora_down.weight", ".lora_up.weight"}}};
// The first is the one that is written.
inline constexpr auto diffusers_spellings = std::to_array<Spelling>({
    {".lora_A.weight", ".lora_B.weight"},
    {".lora.down.weight", ".lora.up.weight"},
    {".lora_linear_layer.down.weight", ".lora_linear_layer.up.weight"},
    {".processor.to_q_lora.down.weight", ".processor.to_q_lora.up.weight", ".to_q"},
    {".processor.to_k_lora.down.weight", ".processor.to_k_lora.up.weight", ".to_k"},
    {".processor.to_v_lora.down.weight", ".processor.to_v_lora.up.weight", ".to_v"},
    {".processor.to_out_lora.down.weight", ".processor.to_out_lora.up.weight", ".to_out.0"},
    {".self_attn.to_q_lora.down.weight", ".self_attn.to_q_lora.up.weight", ".self_attn.q_proj"},
    {".self_attn.to_k_lora.down.weight", ".self_attn.to_k_lora.up.weight", ".self_attn.k_proj"},
    {".self_attn.to_v_lora.down.weight", ".self_attn.to_v_lora.up.weight", ".self_attn.v_proj"},
    {".self_attn.to_out_lora.down.weight", ".self_attn.to_out_lora.up.weight", ".self_attn.out_proj"},
});

inline std::span<const Spelling> spellings_of(std::string_view layout) {
  if (layout == "kohya") return kohya_spellings;
  return diffusers_spellings;
}

inline const Spelling* spelling_in(std::string_view name, std::string_view layout) {
  for (const Spelling& spelling : spellings_of(layout)) {
    if (name.ends_with(spelling.down) || name.ends_with(spelling.up)) return &spelling;
  }
  return nullptr;
}

// The module's weight gains scale * up * down.
struct Update {
  Tensor down;
  Tensor up;
  std::optional<Tensor> alpha;

  int64_t rank() const { return down.size(0); }
};

using Adapter = std::map<Module, Update>;

inline bool has_mixed_ranks(const Adapter& adapter) {
  const auto differ = [](const auto& a, const auto& b) {
    return a.first.component == b.first.component && a.second.rank() != b.second.rank();
  };
  return std::adjacent_find(adapter.begin(), adapter.end(), differ) != adapter.end();
}

struct LookAlike {
  std::string_view mark;
  std::string_view meaning;
};

// What kind of adapter a tensor belongs to, if that is not ours.
inline std::optional<std::string_view> look_alike(std::string_view name) {
  constexpr std::string_view dora = "a DoRA adapter, which is not complete without that tensor";
  constexpr std::string_view flux = "an adapter for Flux, which has no UNet";
  constexpr std::array<LookAlike, 7> kinds{{
      {".hada_", "a LoHa adapter, which is not one product of two matrices"},
      {".lokr_", "a LoKr adapter, which is not one product of two matrices"},
      {".lora_mid", "a Tucker convolution, which is not one product of two matrices"},
      {".dora_scale", dora},
      {".lora_magnitude_vector", dora},
      {"lora_unet_double_blocks_", flux},
      {"lora_unet_single_blocks_", flux},
  }};
  if (name.starts_with("transformer.") && name.find("lora") != std::string_view::npos) {
    return "an adapter for a transformer such as Flux, which has no UNet";
  }
  for (const LookAlike& kind : kinds) {
    if (name.find(kind.mark) != std::string_view::npos) return kind.meaning;
  }
  return std::nullopt;
}

inline void check_shapes(const Update& update) {
  const Tensor& down = update.down;
  if ((down.rank() != 2 && down.rank() != 4) || update.rank() == 0) {
    refuse(quote(down.name()), " has shape ", down.shape(),
           ", but [rank, in] or [rank, in, k, k] was expected");
  }
  Shape expected{update.up.size(0), update.rank()};
  expected.resize(down.rank(), 1);
  if (update.up.shape() != expected) {
    refuse(quote(update.up.name()), " has shape ", update.up.shape(), ", but ", expected,
           " was expected beside ", quote(down.name()), " of shape ", down.shape());
  }
  if (update.alpha && update.alpha->shape() != Shape(update.alpha->rank(), 1)) {
    refuse(quote(update.alpha->name()), " has shape ", update.alpha->shape(),
           ", but one number was expected");
  }
}

// The module that a tensor belongs to, with its other tensors.
inline std::pair<Module, Update> update_of(std::string_view name, const Input& input,
                                           const Modules& modules) {
  const std::string layout = input.source();
  const bool is_kohya = layout == "kohya";
  const bool is_alpha = is_kohya && name.ends_with(kohya_alpha);
  const Spelling* spelling = is_alpha ? kohya_spellings.data() : spelling_in(name, layout);
  if (spelling == nullptr) {
    const Spelling& usual = spellings_of(layout).front();
    refuse("no rule accounts for ", quote(name), ": it ends in neither ", quote(usual.down), " nor ",
           quote(usual.up));
  }
  const std::string_view ending = is_alpha                       ? kohya_alpha
                                  : name.ends_with(spelling->up) ? spelling->up
                                                                 : spelling->down;
  const std::string_view stem = name.substr(0, name.size() - ending.size());
  const std::optional<Module> module =
      is_kohya ? modules.from_kohya(stem) : modules.from_diffusers(sentence(stem, spelling->end_of_path));
  if (!module) {
    refuse("no rule accounts for ", quote(name),
           ": it is in no layer of Stable Diffusion's UNet or text encoders");
  }
  return {*module,
          {input.require(sentence(stem, spelling->down)), input.require(sentence(stem, spelling->up)),
           is_kohya ? input.find(sentence(stem, kohya_alpha)) : std::nullopt}};
}

inline Adapter read_adapter(const Input& input) {
  for (const weightport_tensor_info& tensor : input.under("")) {
    if (const auto meaning = look_alike(tensor.name)) refuse(quote(tensor.name), " belongs to ", *meaning);
  }
  const Modules modules;
  Adapter adapter;
  for (const weightport_tensor_info& tensor : input.under("")) {
    const auto [module, update] = update_of(tensor.name, input, modules);
    check_shapes(update);
    const Tensor& known = adapter.emplace(module, update).first->second.down;
    if (known.name() != update.down.name()) {
      refuse(quote(known.name()), " and ", quote(update.down.name()), " are for the same module");
    }
  }
  return adapter;
}

}  // namespace lora
