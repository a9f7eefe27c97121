// What each target needs beside DINOv2's tensors.
#pragma once

#include "dinov2/rules.hpp"

namespace dinov2 {

inline constexpr int64_t released_head_size = 64;

// The configuration beside the input, unless it is that of some other model, such as one around a DINOv2.
inline Json own_config(const Input& input, int64_t width) {
  Json config = input.config("config.json");
  const Json& type = member(config, "model_type");
  if (!config.is_object() || (contradicts(type, "dinov2") && type != "dinov2_with_registers") ||
      contradicts(member(config, "hidden_size"), width)) {
    return {};
  }
  config.erase("architectures");
  if (input.setting<std::string>("image_size")) config.erase("image_size");
  return config;
}

// The MLP width that transformers makes of a ratio.
inline int64_t mlp_width(int64_t width, double ratio, bool swiglu) {
  const auto plain = static_cast<int64_t>(static_cast<double>(width) * ratio);
  return swiglu ? (plain * 2 / 3 + 7) / 8 * 8 : plain;
}

// Several ratios may round to one SwiGLU width, so the usual one is tried first, and then a whole one.
inline Json mlp_ratio(int64_t width, int64_t mlp, bool swiglu) {
  const double before_rounding = static_cast<double>(mlp) * (swiglu ? 1.5 : 1);
  const double exact = before_rounding / static_cast<double>(width);
  for (const double whole : {4.0, std::floor(exact), std::ceil(exact)}) {
    if (mlp_width(width, whole, swiglu) == mlp) return static_cast<int64_t>(whole);
  }
  for (const double ratio : {exact, (before_rounding + 0.25) / static_cast<double>(width)}) {
    if (mlp_width(width, ratio, swiglu) == mlp) return ratio;
  }
  return {};
}

inline void choose_heads(Config& config, int64_t width) {
  const bool is_released = width == 384 || width == 768 || width == 1024 || width == 1536;
  const auto heads = config.choose_positive(
      "num_attention_heads",
      {.setting = "heads",
       .assumed = is_released ? Json(width / released_head_size) : Json(),
       .reason =
           is_released
               ? "every release has heads of size 64"
               : "the tensors cannot tell the number of attention heads, and no release has this width"});
  if (heads && width % *heads != 0) refuse(*heads, " heads do not divide the width, ", width);
}

// transformers' config.json, from which the other targets' arguments are taken too.
inline Config config_of(const Input& input, const Model& model, int64_t image_size) {
  const int64_t width = model.size(D);
  const bool has_registers = model.tensors.contains("register_tokens");
  const Json own = own_config(input, width);
  Config config(input, own);
  config.derive("model_type", has_registers ? "dinov2_with_registers" : "dinov2");
  config.derive("architectures", Json::array({has_registers ? "Dinov2WithRegistersModel" : "Dinov2Model"}));
  config.derive("hidden_size", width);
  config.derive("num_hidden_layers", model.count("n"));
  config.derive("num_channels", model.size(C));
  config.derive("patch_size", model.size(P));
  config.derive("image_size", image_size);
  config.derive("use_swiglu_ffn", model.is("swiglu"));
  config.derive("qkv_bias", true);
  if (own.contains("use_mask_token")) config.derive("use_mask_token", true);
  if (has_registers) config.derive("num_register_tokens", model.size(R));
  if (const Json ratio = mlp_ratio(width, model.size(F), model.is("swiglu")); !ratio.is_null()) {
    config.derive("mlp_ratio", ratio);
  } else {
    config.need("mlp_ratio",
                sentence("transformers rounds a SwiGLU's width up to a multiple of 8, so no ratio gives ",
                         model.size(F), "; write a file instead of a folder"));
  }
  choose_heads(config, width);
  config.assume("layer_norm_eps", 1e-6, "as in every release");
  config.assume("hidden_act", "gelu", "as in every release");
  return config;
}

// What the configuration says and the target's class, built as we name it, does not do.
inline std::vector<std::string> target_limit_notes(const Model& model, const Config& config,
                                                   const std::string& target) {
  std::vector<std::string> notes;
  const auto expect = [&](const char* key, const Json& fixed) {
    const Json& value = member(config.values(), key);
    if (value == fixed) return;
    notes.push_back(sentence("the ", target, " class acts as if ", key, " were ", fixed.dump(),
                             ", but this model's is ", value.dump(), ": the two will not agree"));
  };
  if (target != "transformers" && !model.is("swiglu")) expect("hidden_act", "gelu");
  if (target == "original") expect("layer_norm_eps", 1e-6);
  if (target == "refiners") expect("num_channels", 3);
  if (const Json& ratio = member(config.values(), "mlp_ratio");
      target == "transformers" && ratio.is_number_float()) {
    notes.push_back(
        sentence("mlp_ratio is ", ratio.dump(), ", and transformers 5 takes only a whole number"));
  }
  return notes;
}

inline std::string argument(const Config& config, const char* key) {
  const Json& value = member(config.values(), key);
  return value.is_null() ? "..." : value.dump();
}

inline std::string refiners_build(const Model& model, const Config& config, bool is_for_0_4) {
  std::string call =
      sentence("refiners.foundationals.dinov2.ViT(embedding_dim=", model.size(D),
               ", patch_size=", model.size(P), ", image_size=", argument(config, "image_size"),
               ", num_layers=", model.count("n"), ", num_heads=", argument(config, "num_attention_heads"),
               ", norm_eps=", argument(config, "layer_norm_eps"), ", feedforward_dim=", model.size(F));
  if (model.is("swiglu")) call += ", activation=GLU(SiLU())";
  if (model.tensors.contains("register_tokens")) {
    call += sentence(", num_registers=", model.size(R), is_for_0_4 ? "" : ", interpolate_antialias=True");
  }
  return call + (is_for_0_4 ? ")" : "); for refiners 0.4 from PyPI, convert with --set refiners_version=0.4");
}

inline std::string original_build(const Model& model, const Config& config) {
  std::string call = sentence(
      "dinov2.models.vision_transformer.DinoVisionTransformer(img_size=", argument(config, "image_size"),
      ", patch_size=", model.size(P), ", in_chans=", model.size(C), ", embed_dim=", model.size(D),
      ", depth=", model.count("n"), ", num_heads=", argument(config, "num_attention_heads"),
      ", mlp_ratio=", argument(config, "mlp_ratio"),
      ", init_values=1.0, block_chunks=0, ffn_layer=", model.is("swiglu") ? "'swiglufused'" : "'mlp'");
  if (model.tensors.contains("register_tokens")) {
    call += sentence(", num_register_tokens=", model.size(R),
                     ", interpolate_antialias=True, interpolate_offset=0.0");
  }
  return call + ")";
}

}  // namespace dinov2
