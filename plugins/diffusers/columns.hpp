// The keys of diffusers' config.json that no row of the table has. Both frameworks read the same file,
// and a single file has none.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "diffusers/rules.hpp"

namespace diffusers {

inline bool involves_flax(const Input& input) { return input.source() == "flax" || input.target() == "flax"; }

inline std::string class_name(Kind kind) {
  return kind == Kind::unet  ? "UNet2DConditionModel"
         : kind == Kind::vae ? "AutoencoderKL"
                             : "ControlNetModel";
}

// What the Flax classes ignore and a single file cannot say, with the value that those act on.
inline Json only_in_pytorch(Kind kind, bool fits_flax) {
  if (kind == Kind::vae && !fits_flax)
    return {{"latents_mean", nullptr}, {"latents_std", nullptr}, {"mid_block_add_attention", true}};
  if (kind == Kind::vae) {
    return {{"shift_factor", nullptr}, {"latents_mean", nullptr},     {"latents_std", nullptr},
            {"use_quant_conv", true},  {"use_post_quant_conv", true}, {"mid_block_add_attention", true}};
  }
  return {{"downsample_padding", 1},
          {"mid_block_scale_factor", 1},
          {"center_input_sample", false},
          {"time_embedding_type", "positional"},
          {"time_embedding_act_fn", nullptr},
          {"timestep_post_act", nullptr},
          {"time_cond_proj_dim", nullptr},
          {"class_embed_type", nullptr},
          {"num_class_embeds", nullptr},
          {"class_embeddings_concat", false},
          {"encoder_hid_dim", nullptr},
          {"encoder_hid_dim_type", nullptr},
          {"dual_cross_attention", false},
          {"attention_type", "default"},
          {"resnet_time_scale_shift", "default"}};
}

inline std::vector<std::string> harmless_keys(Kind kind) {
  if (kind == Kind::vae) return {"_*", "force_upcast"};
  return {"_*", "dropout", "upcast_attention", "use_memory_efficient_attention", "split_head_dim",
          // Read only by kinds of block that are refused.
          "resnet_skip_time_act", "resnet_out_scale_factor", "cross_attention_norm",
          "mid_block_only_cross_attention", "addition_embed_type_num_heads",
          // These have rows in the models that read them. A ControlNet's file often has its UNet's too.
          "mid_block_type", "up_block_types", "out_channels", "sample_size", "use_linear_projection",
          "time_embedding_dim", "conv_in_kernel", "conv_out_kernel", "conditioning_channels",
          "addition_embed_type", "addition_time_embed_dim", "projection_class_embeddings_input_dim",
          "reverse_transformer_layers_per_block"};
}

inline std::vector<ConfigColumn> columns_of(Kind kind, bool fits_flax) {
  const std::string name = class_name(kind);
  ConfigColumn flax{
      .layout = "flax",
      .file = "config.json",
      .constants = {{"_class_name", "Flax" + name}},
      .marks = {{"_class_name", Json::array({name, "Flax" + name})}, {"model_type", Json::array()}},
      .harmless = harmless_keys(kind),
      .ignores_unknown_keys = true,
      .of_the_files = {"dtype", "torch_dtype", "quantization_config", "use_memory_efficient_attention",
                       "split_head_dim"}};
  ConfigColumn pytorch = flax;
  pytorch.layout = "diffusers";
  pytorch.constants["_class_name"] = name;
  pytorch.exclusive = only_in_pytorch(kind, fits_flax);
  return {pytorch, flax, {.layout = single_file}};
}

// A value for each level may be given once for all.
inline Json collapsed(const Json& items) {
  const bool is_one = items.is_array() && !items.empty() &&
                      std::adjacent_find(items.begin(), items.end(), std::not_equal_to<>()) == items.end();
  return is_one ? items.front() : items;
}

inline void tidy(const Input& /*input*/, const std::string& /*layout*/, Json& values) {
  // Despite its name, `attention_head_dim` is the number of heads, unless `num_attention_heads` is given.
  if (const Json heads = member(values, "num_attention_heads"); !heads.is_null())
    values["attention_head_dim"] = heads;
  values.erase("num_attention_heads");
  if (member(values, "act_fn") == "swish") values["act_fn"] = "silu";
  for (const char* key :
       {"layers_per_block", "transformer_layers_per_block", "cross_attention_dim", "only_cross_attention"}) {
    if (values.contains(key) && !collapsed(values[key]).is_array()) values[key] = collapsed(values[key]);
  }
}

}  // namespace diffusers
