// From a single file of several models to a pipeline. The plan only sorts the tensors into components, and
// writes the index and the scheduler; each component's own family then converts it (docs/plans.md).
#pragma once

#include <string>
#include <utility>

#include "diffusers/pipelines.hpp"
#include "generators/leftovers.hpp"
#include "text-encoder/rules.hpp"

namespace diffusers {

inline Json absent_component() { return Json::array({nullptr, nullptr}); }

// Each row of a matrix with one more column starts one place later in the square one.
inline Tensor identity_like(const Tensor& vector, const std::string& reason) {
  const int64_t size = vector.size(0);
  const std::string dtype = text_encoder::dtype_for_constants(vector);
  const Tensor rows = concat({fill(dtype, {size, 1}, 1, reason), fill(dtype, {size, size}, 0, reason)}, 1);
  return reshape(slice(reshape(rows, {-1}), 0, 0, size * size), {size, size});
}

// Leaves a CLIP with the projection that its class has, or without.
inline void fit_clip(const Component& component, const std::string& prefix, Tensors& tensors) {
  const std::string projection = prefix + "text_projection";
  if (!component.projects()) {
    if (component.role == Role::open_clip) text_encoder::drop_what_sd2_skips(tensors, prefix);
    drop_under(tensors, projection, "this pipeline does not project the encoder's output");
    return;
  }
  if (!names_under(tensors, projection).empty()) return;
  if (component.role != Role::clip_l)
    refuse(quote(component.role == Role::open_clip ? projection : projection + ".weight"), " is missing");
  const auto norm = tensors.find(prefix + "final_layer_norm.weight");
  tensors.add(projection + ".weight",
              identity_like(norm ? *norm : tensors.require(prefix + "text_model.final_layer_norm.weight"),
                            "SD3's own code takes the identity where a file has no projection"));
}

// The words that come before "Pipeline" in the class's name. The denoiser's inputs tell them.
inline std::string task_of(const Input& input, const Pipeline& pipeline) {
  if (pipeline.is(Generation::flux)) {
    const int64_t in = size_or_zero(input, pipeline.denoiser + "img_in.weight", 1);
    const int64_t out = size_or_zero(input, pipeline.denoiser + "final_layer.linear.weight", 0);
    return in == 2 * out ? "Control" : in > 2 * out ? "Fill" : "";
  }
  const int64_t channels = size_or_zero(input, pipeline.denoiser + "input_blocks.0.0.weight", 1);
  const bool is_controlled = pipeline.prefixes.contains("controlnet");
  if (channels == 8 && !is_controlled) return "InstructPix2Pix";
  return sentence(is_controlled ? "ControlNet" : "", channels == 9                      ? "Inpaint"
                                                     : pipeline.is(Generation::refiner) ? "Img2Img"
                                                                                        : "");
}

inline Json usual_index(const Pipeline& pipeline) {
  Json index = {{"_diffusers_version", diffusers_version}};
  for (const Component& component : components_of(pipeline.release->generation)) {
    if (component.role != Role::controlnet) index[component.name] = absent_component();
    if (component.is_text_encoder())
      index["tokenizer" + component.name.substr(std::string_view("text_encoder").size())] =
          absent_component();
  }
  if (pipeline.is(Generation::refiner)) {
    index.update({{"text_encoder", absent_component()},
                  {"tokenizer", absent_component()},
                  {"requires_aesthetics_score", true},
                  {"force_zeros_for_empty_prompt", false}});
  } else if (pipeline.is(Generation::sdxl)) {
    index["force_zeros_for_empty_prompt"] = true;
  } else if (pipeline.release->has_unet()) {
    index.update({{"safety_checker", absent_component()},
                  {"feature_extractor", absent_component()},
                  {"requires_safety_checker", false}});
  }
  return index;
}

inline Json index_for(const Input& input, const Pipeline& pipeline) {
  const std::string task = task_of(input, pipeline);
  const std::string class_name = sentence(pipeline.release->class_stem, task, "Pipeline");
  Json index = usual_index(pipeline);
  index["_class_name"] = class_name;
  if (!input.has_base()) return index;

  const Json& base = input.base_config(index_file);
  if (!base.is_object()) refuse("--base has no ", index_file, ". Give a pipeline's folder");
  const bool has_two_encoders = base.contains("text_encoder_2") || base.contains("tokenizer_2");
  if (!base.contains(pipeline.release->has_unet() ? "unet" : "transformer") ||
      (has_two_encoders && !index.contains("text_encoder_2")))
    refuse("--base is another kind of pipeline than this one, which is ", pipeline.release->name);
  index.update(base);
  // diffusers takes an inpainting pipeline of an early version for a class that it no longer has.
  if (member(base, "_class_name").dump().find(task) == std::string::npos)
    index.update({{"_class_name", class_name}, {"_diffusers_version", diffusers_version}});
  return index;
}

inline Json scheduler_for(const Input& input, const Pipeline& pipeline) {
  const Json& base = input.base_config(scheduler_file);
  Json scheduler = member(base, "_class_name").is_string() ? base : usual_scheduler(input, pipeline);
  if (pipeline.release->has_unet()) {
    if (input.contains("v_pred")) scheduler["prediction_type"] = "v_prediction";
    if (input.contains("ztsnr")) scheduler["rescale_betas_zero_snr"] = true;
    if (const auto type = prediction_type_setting(input)) scheduler["prediction_type"] = *type;
  }
  return scheduler;
}

// A Config reads a setting as the kind of value that it replaces, and makes its key one that may be set.
inline void take_scheduler_settings(const Input& input, Json& scheduler, Config& index) {
  Json values = {{"scheduler.rescale_betas_zero_snr", false},
                 {"scheduler.use_karras_sigmas", false},
                 {"scheduler.timestep_spacing", ""},
                 {"scheduler.prediction_type", ""}};
  for (const auto& [key, value] : scheduler.items()) values["scheduler." + key] = value;
  const Config set(input, values);
  for (const auto& [key, value] : set.values().items()) {
    if (input.setting<std::string>(key)) scheduler[key.substr(key.find('.') + 1)] = value;
    index.put(key, value);
    index.remove(key);
  }
}

// What the kind of pipeline tells a component, unless --base does.
inline Json settings_for(const Input& input, const Pipeline& pipeline, const Component& component,
                         const Json& scheduler) {
  const PipelineRelease& release = *pipeline.release;
  const bool is_sd2_v =
      pipeline.is(Generation::sd2) && member(scheduler, "prediction_type") == "v_prediction";
  const bool is_in_base = input.base_config(component.name + "/config.json").is_object();
  Json settings = Json::object();
  if (component.name == "unet") {
    if (is_sd2_v) settings["prediction_type"] = "v_prediction";
    // An inpainting model's base is often the plain one.
    const int64_t channels = size_or_zero(input, pipeline.denoiser + "input_blocks.0.0.weight", 1);
    if (is_in_base) settings["in_channels"] = channels;
  } else if (component.role == Role::vae && !is_in_base) {
    settings = {{"scaling_factor", release.scaling_factor},
                {"sample_size", is_sd2_v ? 768 : release.image_size}};
    if (release.shift_factor) settings["shift_factor"] = *release.shift_factor;
  }
  return settings;
}

inline Plan split_pipeline(const Input& input, const Pipeline& pipeline) {
  if (input.target() == "flax" && !pipeline.release->has_unet())
    refuse("Flax has no classes for ", pipeline.release->name, ". Give --target diffusers");
  refuse_edm_markers(input);
  Tensors tensors = input.tensors();
  if (pipeline.prefixes.contains("unet"))
    replace_prefix(tensors, average_prefix, sentence("unet/", average_prefix));
  weightport::generators::drop_leftovers(tensors);
  const bool stays_a_file = input.target() == single_file;
  for (const char* marker : markers) {
    if (stays_a_file && pipeline.prefixes.contains("unet")) {
      tensors.rename(marker, sentence("unet/", marker));
    } else if (pipeline.release->has_unet()) {
      tensors.drop(marker, "the scheduler's configuration says it");
    }
  }

  Json scheduler = scheduler_for(input, pipeline);
  Config index(input, index_for(input, pipeline));
  take_scheduler_settings(input, scheduler, index);
  index.put("scheduler", Json::array({"diffusers", scheduler["_class_name"]}));
  if (pipeline.is(Generation::sd2) && !prediction_type_setting(input) && !input.contains("v_pred") &&
      !input.base_config(scheduler_file).is_object()) {
    index.need(
        "prediction_type",
        "epsilon for Stable Diffusion 2 at 512 pixels; v_prediction at 768, which has the same shapes");
  }

  Folder folder{.config_file = index_file, .files = {{scheduler_file, scheduler}}};
  for (const Component& component : components_of(pipeline.release->generation)) {
    const auto prefix = pipeline.prefixes.find(component.name);
    if (prefix == pipeline.prefixes.end() || names_under(tensors, prefix->second).empty()) continue;
    if (component.is_text_encoder() && component.role != Role::t5)
      fit_clip(component, prefix->second, tensors);
    if (component.role == Role::vae && pipeline.release->has_unet())
      tensors.require(prefix->second + "post_quant_conv.weight");
    replace_prefix(tensors, prefix->second, sentence(component.name, "/", prefix->second));
    index.put(component.name, Json::array({component.is_text_encoder() ? "transformers" : "diffusers",
                                           component.class_name}));
    folder.files[component.name + "/config.json"] = settings_for(input, pipeline, component, scheduler);
  }
  refuse_strays(input, tensors);
  folder.config = std::move(index);
  Plan plan{.tensors = std::move(tensors), .folder = std::move(folder)};
  if (!input.has_base() && !stays_a_file) {
    plan.notes.emplace_back(
        "the folder lacks the tokenizers. --base PIPELINE takes them, and any other missing "
        "component, from the pipeline that this one came from");
  }
  return plan;
}

}  // namespace diffusers
