// An adapter's tensors, gathered by module and checked.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "lora/names.hpp"

namespace lora {

// What follows a module's name. diffusers has no alpha.
struct Suffixes {
  std::string_view down;
  std::string_view up;
  std::string_view alpha;
};

inline constexpr Suffixes kohya_suffixes{".lora_down.weight", ".lora_up.weight", ".alpha"};
inline constexpr Suffixes diffusers_suffixes{".lora_A.weight", ".lora_B.weight", ""};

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
  constexpr std::string_view older = "an older diffusers spelling; load and save it with diffusers first";
  constexpr std::string_view dora = "a DoRA adapter, which is not complete without that tensor";
  constexpr std::string_view flux = "an adapter for Flux, which has no UNet";
  constexpr std::array<LookAlike, 10> kinds{{
      {".hada_", "a LoHa adapter, which is not one product of two matrices"},
      {".lokr_", "a LoKr adapter, which is not one product of two matrices"},
      {".lora_mid", "a Tucker convolution, which is not one product of two matrices"},
      {".dora_scale", dora},
      {".lora_magnitude_vector", dora},
      {"lora_unet_double_blocks_", flux},
      {"lora_unet_single_blocks_", flux},
      {".lora.", older},
      {".lora_linear_layer.", older},
      {".processor.", older},
  }};
  if (name.starts_with("transformer.") && name.find(".lora_") != std::string_view::npos) {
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

// The name of the module that a tensor belongs to, as its layout spells it.
inline std::string stem_of(std::string_view name, const Suffixes& suffixes) {
  for (const std::string_view suffix : {suffixes.down, suffixes.up, suffixes.alpha}) {
    if (!suffix.empty() && name.ends_with(suffix))
      return std::string(name.substr(0, name.size() - suffix.size()));
  }
  refuse("no rule accounts for ", quote(name), ": it ends in neither ", quote(suffixes.down), " nor ",
         quote(suffixes.up));
}

inline Adapter read_adapter(const Input& input) {
  for (const weightport_tensor_info& tensor : input.under("")) {
    if (const auto meaning = look_alike(tensor.name)) refuse(quote(tensor.name), " belongs to ", *meaning);
  }
  const bool is_kohya = input.source() == "kohya";
  const Suffixes& suffixes = is_kohya ? kohya_suffixes : diffusers_suffixes;
  const Modules modules;
  Adapter adapter;
  for (const weightport_tensor_info& tensor : input.under("")) {
    const std::string stem = stem_of(tensor.name, suffixes);
    const std::optional<Module> module = is_kohya ? modules.from_kohya(stem) : modules.from_diffusers(stem);
    if (!module) {
      refuse("no rule accounts for ", quote(tensor.name),
             ": it is in no block of Stable Diffusion's UNet and no layer of its text encoders");
    }
    const Update update{input.require(sentence(stem, suffixes.down)),
                        input.require(sentence(stem, suffixes.up)),
                        is_kohya ? input.find(sentence(stem, suffixes.alpha)) : std::nullopt};
    check_shapes(update);
    const Tensor& known = adapter.emplace(*module, update).first->second.down;
    if (known.name() != update.down.name()) {
      refuse(quote(known.name()), " and ", quote(update.down.name()), " are for the same module");
    }
  }
  return adapter;
}

}  // namespace lora
