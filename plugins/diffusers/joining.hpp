// From a pipeline's components, each in its single-file names, to one file.
#pragma once

#include <string>
#include <vector>

#include "diffusers/pipelines.hpp"
#include "text-encoder/rules.hpp"

namespace diffusers {

inline void join_open_clip(const Input& input, const Pipeline& pipeline, const Component& component,
                           Plan& plan, std::vector<std::string>& differences) {
  const std::string folder = component.name + "/";
  Tensors own;
  for (const std::string& name : names_under(plan.tensors, folder)) {
    own.add(name.substr(folder.size()), plan.tensors.require(name));
    plan.tensors.drop(name, "");
  }
  const Tables tables("diffusers", {{single_file, text_encoder::open_clip_rules()}});
  const Model model = tables.read(input, own);
  Tensors joined = tables.write(input, model).tensors;
  text_encoder::add_logit_scale(joined);
  if (pipeline.is(Generation::sd2)) {
    text_encoder::fill_what_sd2_skips(joined);
    if (model.count("n") > text_encoder::blocks_in_sd2)
      differences.push_back(
          sentence("the text encoder has ", model.count("n"), " blocks, of which only 23 will be run"));
  }
  for (const auto& [name, tensor] : joined)
    plan.tensors.add(sentence(component.prefixes.front(), name), tensor);
}

// The host passes on a component that no family has recognised, too.
inline void check_component(const Input& input, const Component& component) {
  const std::string folder = component.name + "/";
  if (component.role == Role::vae) input.require(folder + "decoder.mid.attn_1.q.weight");
  if (component.role == Role::controlnet)
    input.require(sentence(folder, controlnet_prefix, "time_embed.0.weight"));
  if (!component.is_text_encoder()) return;
  Tensors own;
  for (const weightport_tensor_info& tensor : input.under(folder))
    own.add(tensor.name + folder.size(), input.require(tensor.name));
  const Rules rules = component.role == Role::t5 ? text_encoder::t5_rules() : text_encoder::clip_rules();
  Tables("diffusers", {{single_file, rules}}).read(input, own);
}

// A single file has no configuration, so whatever loads it takes these values from the kind of pipeline.
inline void compare_configuration(const Input& input, const Pipeline& pipeline, const Component& component,
                                  std::vector<std::string>& differences) {
  const Json& config = input.config(component.name + "/config.json");
  const auto expect = [&](const char* key, const Json& if_absent, const Json& usual) {
    const Json value = member(config, key).is_null() ? if_absent : member(config, key);
    if (!config.is_object() || value == usual) return;
    differences.push_back(sentence(component.name, " has ", key, " = ", value.dump(),
                                   ", but a single file of ", pipeline.release->name, " is loaded with ",
                                   usual.dump()));
  };
  if (component.role == Role::vae) {
    expect("scaling_factor", 0.18215, pipeline.release->scaling_factor);
    expect("shift_factor", 0, pipeline.release->shift_factor.value_or(0));
    for (const char* key : {"use_quant_conv", "use_post_quant_conv"})
      expect(key, true, pipeline.release->has_unet());
  } else if (component.is_text_encoder() && component.role != Role::t5) {
    expect("hidden_act", "quick_gelu", component.role == Role::clip_l ? "quick_gelu" : "gelu");
  }
}

inline void compare_scheduler(const Input& input, const Pipeline& pipeline,
                              std::vector<std::string>& differences) {
  const Json& scheduler = input.config(scheduler_file);
  const Json usual = usual_scheduler(input, pipeline);
  for (const char* key :
       {"beta_schedule", "beta_start", "beta_end", "num_train_timesteps", "trained_betas"}) {
    if (contradicts(member(scheduler, key), member(usual, key)))
      differences.push_back(sentence("the scheduler's ", key, " is not ", pipeline.release->name,
                                     "'s, which a single file is loaded with"));
  }
  const std::string name = member(scheduler, "_class_name").dump();
  if (name.find("EDM") != std::string::npos || name.find("FlowMatch") != std::string::npos)
    differences.push_back(sentence("the scheduler is ", name, ", whose noise a single file cannot say"));
}

// A file that stays one has its markers already, and no scheduler.
inline void write_markers(const Input& input, const Pipeline& pipeline, Plan& plan,
                          std::vector<std::string>& differences) {
  const Json& scheduler = input.config(scheduler_file);
  const auto set = prediction_type_setting(input);
  const Json type = set ? Json(*set) : member(scheduler, "prediction_type");
  const bool is_v = type == "v_prediction";
  const bool has_zero_snr = member(scheduler, "rescale_betas_zero_snr") == true;
  if (set && !is_v) plan.tensors.drop("v_pred", "--set gives another prediction type");
  if (pipeline.release->is_xl()) {
    if (is_v && !plan.tensors.contains("v_pred"))
      plan.tensors.add("v_pred", fill("F32", {0}, 0, "it marks v-prediction"));
    if (has_zero_snr) plan.tensors.add("ztsnr", fill("F32", {0}, 0, "it marks a terminal SNR of zero"));
  } else if (has_zero_snr) {
    differences.emplace_back(
        "the scheduler has rescale_betas_zero_snr, which only SDXL's single files can say");
  }
  if (contradicts(type, "epsilon") && (!is_v || pipeline.is(Generation::sd1))) {
    differences.push_back(sentence("prediction_type is ", type.dump(), ", which a single file of ",
                                   pipeline.release->name, " cannot say"));
  } else if (pipeline.is(Generation::sd2) && (set || scheduler.is_object())) {
    plan.notes.push_back(sentence("a single file of SD 2 does not say its prediction type, which is ",
                                  is_v ? "v_prediction" : "epsilon"));
  }
}

// Loaders know a file by its widths. At any other they need a configuration, which can say all.
inline bool has_released_width(const Input& input, const Pipeline& pipeline) {
  const auto width = [&](const char* name) { return size_or_zero(input, pipeline.denoiser + name, 0); };
  const int64_t unet = width("input_blocks.0.0.weight");
  return unet == 320 || unet == 384 || width("x_embedder.proj.weight") >= 1536 ||
         width("img_in.weight") == 3072;
}

inline Plan join_pipeline(const Input& input, const Pipeline& pipeline) {
  if (input.target() != single_file)
    refuse("its components are in a single file's names. Give --target single-file");
  Plan plan{.tensors = input.tensors(), .folder = Folder{.shards = false}};
  std::vector<std::string> differences;
  for (const Component& component : components_of(pipeline.release->generation)) {
    if (!pipeline.prefixes.contains(component.name)) continue;
    check_component(input, component);
    compare_configuration(input, pipeline, component, differences);
    const std::string folder = component.name + "/";
    const std::string_view prefix = component.prefixes.front();
    const std::string projection = folder + "text_projection.weight";
    if (component.projects()) {
      plan.tensors.require(projection);
    } else {
      plan.tensors.drop(projection, "this pipeline does not project the encoder's output");
    }
    if (component.role == Role::open_clip) {
      join_open_clip(input, pipeline, component, plan, differences);
    } else {
      replace_prefix(plan.tensors, folder, has_under(input, sentence(folder, prefix)) ? "" : prefix);
    }
  }
  for (const char* folder : {"safety_checker/", "image_encoder/"})
    drop_under(plan.tensors, folder, "a single file has no place for this component");
  refuse_strays(input, plan.tensors);
  if (pipeline.release->has_unet()) {
    compare_scheduler(input, pipeline, differences);
    write_markers(input, pipeline, plan, differences);
  }
  (has_released_width(input, pipeline) ? plan.inexact : plan.warnings) = differences;
  return plan;
}

}  // namespace diffusers
