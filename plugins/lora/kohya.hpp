// Writes an adapter as sd-scripts names it.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>

#include "lora/header.hpp"

namespace lora {

// Whether only SDXL has this module or, of the others, only SD 1 and 2. Nothing where both have it.
inline std::optional<bool> shows_sdxl(const Module& module, const Update& update) {
  constexpr int64_t width_of_sdxls_text = 2048;
  const auto has = [&](std::string_view part) { return module.path.find(part) != std::string::npos; };
  const bool reads_text = has("attn2.to_k") || has("attn2.to_v");
  if (module.component == "text_encoder_2" || has("add_embedding") ||
      (has(".transformer_blocks.") && !has(".transformer_blocks.0.")) ||
      (reads_text && update.down.size(1) == width_of_sdxls_text)) {
    return true;
  }
  if (reads_text || has("down_blocks.0.attentions") || has("up_blocks.2.attentions") || has("_blocks.3."))
    return false;
  return std::nullopt;
}

// It decides the first text encoder's prefix, and sd-scripts passes over the other one in silence.
inline bool is_for_sdxl(const Input& input, const Adapter& adapter, Plan& plan) {
  const std::optional<std::string> model = input.setting<std::string>("model");
  if (model && model != "sd1" && model != "sd2" && model != "sdxl") {
    refuse("--set model=", *model, ": expected sd1, sd2 or sdxl");
  }
  bool is_known = false;
  bool has_shared_encoder = false;
  for (const auto& [module, update] : adapter) {
    const std::optional<bool> shown = shows_sdxl(module, update);
    if (shown == true) {
      if (model && model != "sdxl")
        refuse("--set model=", *model, ", but only SDXL has ", quote(update.down.name()));
      return true;
    }
    constexpr int64_t width_of_clip_l = 768;
    is_known = is_known || shown;
    has_shared_encoder =
        has_shared_encoder || (module.component == "text_encoder" &&
                               std::min(update.down.size(1), update.up.size(0)) == width_of_clip_l);
  }
  if (model) return model == "sdxl";
  if (is_known) return false;
  // sd-scripts' own record, in an adapter that it trained.
  if (const Json& base = input.metadata("ss_base_model_version"); base.is_string()) {
    return base.get<std::string>().starts_with("sdxl");
  }
  if (has_shared_encoder) {
    plan.needs.push_back({"model",
                          "sd1 or sdxl: both have every layer of this adapter, and kohya names their text "
                          "encoders differently"});
  }
  return false;
}

// The file is right, but sd-scripts' networks.lora loads only some of it, and says nothing.
inline void warn_of_unused_modules(const Adapter& adapter, bool is_sdxl, Plan& plan) {
  const bool is_renumbered = std::ranges::any_of(adapter, [](const auto& each) {
    return each.first.path.starts_with("down_blocks") || each.first.path.starts_with("up_blocks");
  });
  for (const auto& [module, update] : adapter) {
    const bool is_unknown = is_sdxl && !is_renumbered && module.component == "unet";
    if (is_in_a_block(module) && !is_unknown) continue;
    plan.warnings.push_back(sentence(
        "sd-scripts' networks.lora passes over ", quote(kohya_name(module, is_sdxl)), " and its like: ",
        is_in_a_block(module) ? "it reads SDXL's mid_block only beside a down or an up block"
                              : "it adapts no layer outside the blocks"));
    return;
  }
}

inline void add_kohya_tensors(const Input& input, const Adapter& adapter, const Alphas& alphas, Plan& plan) {
  const bool is_sdxl = is_for_sdxl(input, adapter, plan);
  const Spelling& spelling = kohya_spellings.front();
  for (const auto& [module, update] : adapter) {
    const double alpha = alphas.at(module);
    if (!std::isnormal(static_cast<float>(alpha))) {
      refuse(quote(update.down.name()), " has an alpha of ", alpha,
             ", which kohya cannot hold: there, 0 means the rank");
    }
    const std::string name = kohya_name(module, is_sdxl);
    plan.tensors.add(sentence(name, spelling.down), update.down);
    plan.tensors.add(sentence(name, spelling.up), update.up);
    plan.tensors.add(sentence(name, kohya_alpha),
                     fill("F32", {}, alpha, "this alpha keeps the adapter's strength"));
  }
  warn_of_unused_modules(adapter, is_sdxl, plan);
}

// Both ways to number the UNet stay, since loaders know both. They do not know a text encoder's paths as
// transformers 5 gives them.
inline Tensors kohya_as_it_is(const Input& input) {
  Tensors out;
  for (const auto& [name, tensor] : input.tensors()) {
    const size_t path = name.find('_', std::string_view("lora_").size()) + 1;
    const bool is_short = name.compare(path, std::string_view("encoder").size(), "encoder") == 0;
    out.add(is_short ? std::string(name).insert(path, "text_model_") : name, tensor);
  }
  return out;
}

}  // namespace lora
