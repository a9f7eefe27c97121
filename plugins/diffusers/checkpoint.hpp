// What a single file holds around its models: their prefixes, and what training has left in it.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "diffusers/kind.hpp"

namespace diffusers {

inline constexpr std::string_view denoiser_prefix = "model.diffusion_model.";
inline constexpr std::string_view controlnet_prefix = "control_model.";
inline constexpr std::string_view vae_prefix = "first_stage_model.";
inline constexpr std::string_view flux_vae_prefix = "vae.";
inline constexpr std::string_view sd1_clip_prefix = "cond_stage_model.transformer.";
inline constexpr std::string_view sd2_clip_prefix = "cond_stage_model.model.";
inline constexpr std::string_view xl_clip_l_prefix = "conditioner.embedders.0.transformer.";
inline constexpr std::string_view xl_clip_g_prefix = "conditioner.embedders.1.model.";
inline constexpr std::string_view refiner_clip_prefix = "conditioner.embedders.0.model.";
inline constexpr std::string_view clip_l_prefix = "text_encoders.clip_l.transformer.";
inline constexpr std::string_view clip_g_prefix = "text_encoders.clip_g.transformer.";
inline constexpr std::string_view t5_prefix = "text_encoders.t5xxl.transformer.";

inline constexpr std::array model_prefixes{denoiser_prefix,  controlnet_prefix, vae_prefix,
                                           flux_vae_prefix,  sd1_clip_prefix,   sd2_clip_prefix,
                                           xl_clip_l_prefix, xl_clip_g_prefix,  refiner_clip_prefix,
                                           clip_l_prefix,    clip_g_prefix,     t5_prefix};

inline constexpr std::string_view average_prefix = "model_ema.diffusion_model";

// Empty tensors by which SDXL's files say how they were trained.
inline constexpr std::array<const char*, 2> markers{"v_pred", "ztsnr"};

inline bool has_under(const Input& input, std::string_view prefix) { return !input.under(prefix).empty(); }

inline std::vector<std::string_view> prefixes_in(const Input& input) {
  std::vector<std::string_view> found;
  for (const std::string_view prefix : model_prefixes) {
    if (has_under(input, prefix)) found.push_back(prefix);
  }
  return found;
}

inline std::vector<std::string> names_under(const Tensors& tensors, std::string_view prefix) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) names.push_back(name);
  }
  return names;
}

inline void replace_prefix(Tensors& tensors, std::string_view from, std::string_view to) {
  if (from == to) return;
  for (const std::string& name : names_under(tensors, from))
    tensors.rename(name, sentence(to, std::string_view(name).substr(from.size())));
}

inline void drop_under(Tensors& tensors, std::string_view prefix, const std::string& reason) {
  for (const std::string& name : names_under(tensors, prefix)) tensors.drop(name, reason);
}

// A buffer's name cannot have dots.
inline std::string name_of_average(std::string_view name) {
  std::string letters(name.substr(denoiser_prefix.size()));
  std::erase(letters, '.');
  return sentence(average_prefix, letters);
}

// The input's tensors, with the UNet's moving average in its place if that is asked for.
inline Tensors checkpoint_tensors(const Input& input, bool has_unet) {
  Tensors tensors = input.tensors();
  if (!input.setting<bool>("ema").value_or(false) || !has_unet) return tensors;
  if (!has_under(input, denoiser_prefix))
    refuse("--set ema=true needs both ", quote(denoiser_prefix),
           " and 'model_ema.', so it cannot go with --prefix");
  if (!has_under(input, average_prefix))
    refuse(
        "--set ema=true: it has no moving average of its UNet under 'model_ema.'. A pruned file keeps only "
        "the counters");
  for (const std::string& name : names_under(tensors, denoiser_prefix)) {
    const std::string average = name_of_average(name);
    tensors.require(average);
    tensors.drop(name, "its moving average is taken instead");
    tensors.rename(average, name);
  }
  return tensors;
}

// Once the components have been moved, whatever still has its name in the input belongs to none.
inline void refuse_strays(const Input& input, const Tensors& tensors) {
  constexpr size_t most_named = 3;
  std::string names;
  size_t count = 0;
  for (const auto& [name, tensor] : tensors) {
    if (input.contains(name) && ++count <= most_named) names += (count > 1 ? ", " : "") + quote(name);
  }
  if (count == 0) return;
  refuse("no rule accounts for ", names,
         count > most_named ? sentence(" and ", count - most_named, " more") : "",
         ". --drop 'PREFIX*' leaves tensors out");
}

inline void refuse_edm_markers(const Input& input) {
  if (const auto found = input.under("edm_"); !found.empty()) {
    refuse(quote(found.front().name),
           " marks a model that was trained with EDM's noise and latents, which no scheduler here follows");
  }
}

}  // namespace diffusers
