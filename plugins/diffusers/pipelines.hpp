// The kinds of pipeline that a single file holds, and what each kind decides that no tensor tells.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diffusers/checkpoint.hpp"

namespace diffusers {

inline constexpr const char* diffusers_version = "0.43.0";
inline constexpr const char* index_file = "model_index.json";
inline constexpr const char* scheduler_file = "scheduler/scheduler_config.json";

enum class Generation : uint8_t { sd1, sd2, sdxl, refiner, sd3, flux };
enum class Role : uint8_t { denoiser, controlnet, vae, clip_l, clip_g, open_clip, t5 };

struct Component {
  std::string name;
  Role role;
  std::string class_name;
  std::vector<std::string_view> prefixes;  // in a single file. The first is written

  bool is_text_encoder() const { return name.starts_with("text_encoder"); }
  bool projects() const { return class_name.ends_with("WithProjection"); }
};

struct PipelineRelease {
  Generation generation;
  const char* name;
  const char* class_stem;
  double scaling_factor;
  std::optional<double> shift_factor;
  int64_t image_size;

  bool is_xl() const { return generation == Generation::sdxl || generation == Generation::refiner; }
  bool has_unet() const { return generation != Generation::sd3 && generation != Generation::flux; }
};

inline constexpr std::array<PipelineRelease, 6> pipeline_releases{{
    {Generation::sd1, "SD 1", "StableDiffusion", 0.18215, std::nullopt, 512},
    {Generation::sd2, "SD 2", "StableDiffusion", 0.18215, std::nullopt, 512},
    {Generation::sdxl, "SDXL", "StableDiffusionXL", 0.13025, std::nullopt, 1024},
    {Generation::refiner, "SDXL refiner", "StableDiffusionXL", 0.13025, std::nullopt, 1024},
    {Generation::sd3, "SD3", "StableDiffusion3", 1.5305, 0.0609, 1024},
    {Generation::flux, "Flux.1", "Flux", 0.3611, 0.1159, 1024},
}};

inline std::vector<Component> components_of(Generation generation) {
  const std::string plain = "CLIPTextModel";
  const std::string projecting = "CLIPTextModelWithProjection";
  const Component unet{"unet", Role::denoiser, "UNet2DConditionModel", {denoiser_prefix}};
  const Component controlnet{"controlnet", Role::controlnet, "ControlNetModel", {controlnet_prefix}};
  const Component vae{"vae", Role::vae, "AutoencoderKL", {vae_prefix, flux_vae_prefix}};
  switch (generation) {
    case Generation::sd1:
      return {unet, controlnet, vae, {"text_encoder", Role::clip_l, plain, {sd1_clip_prefix}}};
    case Generation::sd2:  // SD-Turbo has the second prefix.
      return {unet,
              controlnet,
              vae,
              {"text_encoder", Role::open_clip, plain, {sd2_clip_prefix, refiner_clip_prefix}}};
    case Generation::sdxl:
      return {unet,
              controlnet,
              vae,
              {"text_encoder", Role::clip_l, plain, {xl_clip_l_prefix}},
              {"text_encoder_2", Role::open_clip, projecting, {xl_clip_g_prefix}}};
    case Generation::refiner:
      return {unet, controlnet, vae, {"text_encoder_2", Role::open_clip, projecting, {refiner_clip_prefix}}};
    case Generation::sd3:
      return {{"transformer", Role::denoiser, "SD3Transformer2DModel", {denoiser_prefix}},
              vae,
              {"text_encoder", Role::clip_l, projecting, {clip_l_prefix}},
              {"text_encoder_2", Role::clip_g, projecting, {clip_g_prefix}},
              {"text_encoder_3", Role::t5, "T5EncoderModel", {t5_prefix}}};
    case Generation::flux: break;
  }
  return {{"transformer", Role::denoiser, "FluxTransformer2DModel", {denoiser_prefix}},
          {"vae", Role::vae, "AutoencoderKL", {flux_vae_prefix, vae_prefix}},
          {"text_encoder", Role::clip_l, plain, {clip_l_prefix}},
          {"text_encoder_2", Role::t5, "T5EncoderModel", {t5_prefix}}};
}

// A single file of several models; or a pipeline's components, each in its single-file names after "NAME/".
struct Pipeline {
  const PipelineRelease* release;
  std::string denoiser;                         // what its own names follow
  std::map<std::string, std::string> prefixes;  // of the components that are there

  bool is(Generation generation) const { return release->generation == generation; }
};

// An axis of a tensor, or 0 where there is none.
inline int64_t size_or_zero(const Input& input, const std::string& name, size_t axis) {
  const auto tensor = input.find(name);
  return tensor && tensor->rank() > axis ? tensor->size(axis) : 0;
}

inline Generation generation_of_unet(const Input& input, const std::string& unet) {
  if (has_under(input, unet + "label_emb.0.")) {
    // The refiner attends to one encoder, and the base model to two side by side.
    const int64_t context =
        size_or_zero(input, unet + "middle_block.1.transformer_blocks.0.attn2.to_k.weight", 1);
    const int64_t second = size_or_zero(input, "text_encoder_2/text_model.final_layer_norm.weight", 0);
    const bool has_first = has_under(input, xl_clip_l_prefix) || has_under(input, "text_encoder/");
    const bool is_refiner =
        has_under(input, refiner_clip_prefix) ||
        (!has_first && !has_under(input, xl_clip_g_prefix) && context == (second > 0 ? second : 1280));
    return is_refiner ? Generation::refiner : Generation::sdxl;
  }
  for (const weightport_tensor_info& tensor : input.under(unet)) {
    if (std::string_view(tensor.name).ends_with(".proj_in.weight"))
      return tensor.rank == 2 ? Generation::sd2 : Generation::sd1;
  }
  return Generation::sd1;
}

inline std::optional<Generation> generation_in(const Input& input, const std::string& denoiser) {
  if (has_under(input, denoiser + "input_blocks.0.0.")) return generation_of_unet(input, denoiser);
  if (has_under(input, denoiser + "joint_blocks.0.")) return Generation::sd3;
  if (has_under(input, denoiser + "double_blocks.0.") && has_under(input, denoiser + "vector_in.") &&
      has_under(input, denoiser + "img_in.weight") && has_under(input, denoiser + "txt_in.weight"))
    return Generation::flux;
  if (has_under(input, denoiser)) return std::nullopt;
  // Without a denoiser, which --base may give, the encoders tell.
  if (has_under(input, sd1_clip_prefix)) return Generation::sd1;
  if (has_under(input, sd2_clip_prefix)) return Generation::sd2;
  if (has_under(input, xl_clip_l_prefix) || has_under(input, xl_clip_g_prefix)) return Generation::sdxl;
  if (has_under(input, refiner_clip_prefix)) return Generation::refiner;
  if (has_under(input, clip_g_prefix)) return Generation::sd3;
  return std::nullopt;
}

inline std::optional<Pipeline> find_pipeline(const Input& input, std::string_view layout) {
  const bool is_file = layout == single_file;
  if (layout == "flax" || (is_file && prefixes_in(input).size() < 2)) return std::nullopt;
  const std::string denoiser = is_file                     ? std::string(denoiser_prefix)
                               : has_under(input, "unet/") ? sentence("unet/", denoiser_prefix)
                                                           : "transformer/";
  const auto generation =
      is_file || has_under(input, denoiser) ? generation_in(input, denoiser) : std::nullopt;
  if (!generation) return std::nullopt;
  Pipeline pipeline{&pipeline_releases.at(static_cast<size_t>(*generation)), denoiser, {}};
  for (const Component& component : components_of(*generation)) {
    for (const std::string_view in_file : component.prefixes) {
      const std::string prefix = is_file ? std::string(in_file) : component.name + "/";
      if (has_under(input, prefix)) pipeline.prefixes.emplace(component.name, prefix);
    }
  }
  return pipeline;
}

inline Json usual_scheduler(const Input& input, const Pipeline& pipeline) {
  Json config = {{"_diffusers_version", diffusers_version}, {"num_train_timesteps", 1000}};
  if (!pipeline.release->has_unet()) {
    // Flux.1-schnell, the one without a guidance embedding, does not shift.
    const bool is_flux = pipeline.is(Generation::flux);
    const bool shifts = !is_flux || has_under(input, pipeline.denoiser + "guidance_in.");
    config.update({{"_class_name", "FlowMatchEulerDiscreteScheduler"}, {"shift", shifts ? 3.0 : 1.0}});
    if (is_flux) config["use_dynamic_shifting"] = shifts;
    return config;
  }
  // As in the releases, some keys are for the schedulers that users make from this one's configuration.
  config.update({{"beta_schedule", "scaled_linear"},
                 {"beta_start", 0.00085},
                 {"beta_end", 0.012},
                 {"steps_offset", 1},
                 {"set_alpha_to_one", false},
                 {"clip_sample", false},
                 {"skip_prk_steps", true},
                 {"prediction_type", "epsilon"}});
  if (pipeline.release->is_xl()) {
    config.update({{"_class_name", "EulerDiscreteScheduler"}, {"timestep_spacing", "leading"}});
  } else {
    config["_class_name"] = pipeline.is(Generation::sd2) ? "DDIMScheduler" : "PNDMScheduler";
  }
  return config;
}

inline std::optional<std::string> prediction_type_setting(const Input& input) {
  for (const char* key : {"scheduler.prediction_type", "prediction_type"}) {
    auto type = input.setting<std::string>(key);
    if (type && *type != "epsilon" && *type != "v_prediction" && *type != "sample")
      refuse("--set ", key, "=", *type, ": expected epsilon or v_prediction");
    if (type) return type;
  }
  return std::nullopt;
}

}  // namespace diffusers
