// Writes an adapter as sd-scripts or ComfyUI names it.
#include <algorithm>
#include <cmath>

#include "lora/pairs.hpp"
#include "lora/strength.hpp"
#include "lora/writers.hpp"

namespace lora {
namespace {

// Whether only SDXL has this module or, of the others, only SD 1 and 2. Nothing where both have it.
std::optional<bool> shows_sdxl(const Module& module, const Pair& pair) {
  constexpr int64_t width_of_sdxls_text = 2048;
  const auto has = [&](std::string_view part) { return module.path.find(part) != std::string::npos; };
  const bool reads_text = has("attn2.to_k") || has("attn2.to_v");
  if (module.component == "text_encoder_2" || has("add_embedding") ||
      (has(".transformer_blocks.") && !has(".transformer_blocks.0.")) ||
      (reads_text && pair.down.size(1) == width_of_sdxls_text)) {
    return true;
  }
  if (reads_text || has("down_blocks.0.attentions") || has("up_blocks.2.attentions") || has("_blocks.3."))
    return false;
  return std::nullopt;
}

// It decides the first text encoder's prefix, and sd-scripts passes over the other one in silence.
bool is_for_sdxl(const Input& input, const Pairs& pairs, Plan& plan) {
  const std::optional<std::string> model = input.setting<std::string>("model");
  bool is_known = false;
  bool has_shared_encoder = false;
  for (const auto& [module, pair] : pairs) {
    const std::optional<bool> shown = shows_sdxl(module, pair);
    if (shown == true) {
      if (model && model != "sdxl")
        refuse("--set model=", *model, ", but only SDXL has ", quote(pair.down.name()));
      return true;
    }
    constexpr int64_t width_of_clip_l = 768;
    is_known = is_known || shown;
    has_shared_encoder =
        has_shared_encoder || (module.component == "text_encoder" &&
                               std::min(pair.down.size(1), pair.up.size(0)) == width_of_clip_l);
  }
  if (model) return model == "sdxl";
  if (is_known) return false;
  for (const std::string_view prefix : {"lora_te_", "lora_te1_"}) {
    if (!input.under(prefix).empty()) return prefix == "lora_te1_";
  }
  // sd-scripts' own record, in an adapter that it trained.
  if (const Json& base = input.metadata("ss_base_model_version"); base.is_string()) {
    return base.get<std::string>().starts_with("sdxl");
  }
  // ComfyUI takes either prefix.
  if (has_shared_encoder && input.target() == "kohya") {
    plan.needs.push_back({"model",
                          "sd1 or sdxl: both have every layer of this adapter, and kohya names their text "
                          "encoders differently"});
  }
  return false;
}

bool is_in_a_block(const Module& module) {
  return module.path.starts_with(text_model) || module.path.find("_block") != std::string::npos;
}

// `numbers_encoders` in every model with more than one.
std::string kohya_name(const Module& module, bool numbers_encoders) {
  const char* prefix = !module.component.starts_with("text_encoder") ? "lora_unet_"
                       : t5().find(module.path)                      ? "lora_te3_"
                       : module.component == "text_encoder_2"        ? "lora_te2_"
                       : numbers_encoders                            ? "lora_te1_"
                                                                     : "lora_te_";
  return prefix + with_underscores(module.path);
}

// The file is right, but sd-scripts' networks.lora loads only some of it, and says nothing.
void warn_of_unused_modules(const Pairs& pairs, bool is_sdxl, Plan& plan) {
  const bool is_renumbered = std::ranges::any_of(pairs, [](const auto& each) {
    return each.first.path.starts_with("down_blocks") || each.first.path.starts_with("up_blocks");
  });
  for (const auto& [module, pair] : pairs) {
    const bool is_unknown = is_sdxl && !is_renumbered && module.component == "unet";
    if (is_in_a_block(module) && !is_unknown) continue;
    plan.warnings.push_back(sentence(
        "sd-scripts' networks.lora passes over ", quote(kohya_name(module, is_sdxl)), " and its like: ",
        is_in_a_block(module) ? "it reads SDXL's mid_block only beside a down or an up block"
                              : "it adapts no layer outside the blocks"));
    return;
  }
}

void add_kohya_tensors(const Input& input, const Adapter& adapter, Plan& plan) {
  const Pairs pairs = with_single_file_paths(adapter);
  const bool numbers_encoders = adapter.is_for_a_transformer || is_for_sdxl(input, pairs, plan);
  for (const auto& [module, pair] : pairs) {
    if (!std::isnormal(static_cast<float>(pair.alpha))) {
      refuse(quote(pair.down.name()), " has an alpha of ", pair.alpha,
             ", which kohya cannot hold: there, 0 means the rank");
    }
    const std::string name = input.target() == "comfyui" && module.component == "transformer"
                                 ? "diffusion_model." + module.path
                                 : kohya_name(module, numbers_encoders);
    plan.tensors.add(name + ".lora_down.weight", pair.down);
    plan.tensors.add(name + ".lora_up.weight", pair.up);
    plan.tensors.add(name + ".alpha", fill("F32", {}, pair.alpha, "this alpha keeps the adapter's strength"));
  }
  if (!adapter.is_for_a_transformer && input.target() == "kohya")
    warn_of_unused_modules(pairs, numbers_encoders, plan);
}

bool is_kohyas_already(const Entry& entry) {
  const bool has_prefix = entry.stem.prefix == "lora_unet_" || entry.stem.prefix.starts_with("lora_te");
  return has_prefix && !entry.stem.is_pefts && !entry.layer.is_single_file_name &&
         entry.stem.path.find('.') == std::string::npos &&
         entry.pair.down.name().ends_with(".lora_down.weight") &&
         entry.pair.up.name().ends_with(".lora_up.weight");
}

// Both ways to number the UNet stay, since loaders know both. They do not know a text encoder's paths as
// transformers 5 gives them.
Tensors kohya_as_it_is(const Input& input) {
  Tensors out;
  for (const auto& [name, tensor] : input.tensors()) {
    const size_t path = name.find('_', std::string_view("lora_").size()) + 1;
    const bool is_short = name.compare(path, std::string_view("encoder").size(), "encoder") == 0;
    out.add(is_short ? std::string(name).insert(path, "text_model_") : name, tensor);
  }
  return out;
}

}  // namespace

bool stays_as_it_is(const Input& input, const Adapter& adapter) {
  return input.target() == "kohya" && !adapter.is_for_a_transformer &&
         std::ranges::all_of(adapter.entries, is_kohyas_already);
}

void write_kohya(const Input& input, Adapter adapter, Plan& plan) {
  read_alphas(input, adapter, plan);
  if (stays_as_it_is(input, adapter)) {
    plan.tensors = kohya_as_it_is(input);
  } else {
    fold_scales(input, adapter, plan);
    add_kohya_tensors(input, adapter, plan);
  }
  plan.metadata[header_key] = std::nullopt;
  plan.folder = Folder{.shards = false};
  plan.build = input.target() == "kohya"
                   ? "sd-scripts' create_network_from_weights, which reads the sizes from this file"
                   : "ComfyUI's node Load LoRA";
}

}  // namespace lora
