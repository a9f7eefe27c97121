// transformers' PerceiverConfig.
#pragma once

#include <cmath>
#include <numeric>
#include <optional>
#include <string>

#include "perceiver/architectures.hpp"

namespace perceiver {

inline std::string as_released(const Architecture& architecture) {
  return sentence("as in the released ", architecture.name);
}

// Whether a cross-attention of no stated width is as wide as its queries, rather than its inputs. The key
// also sizes the decoder, so that decides where it can.
inline bool is_sized_by_queries(const Config& config, const Architecture& architecture, const Model& model) {
  const int64_t queries = decoder_query_width(architecture, model);
  if (architecture.kind != Kind::language && queries != model.size(latent_width)) {
    return model.size(decoder_attention.qk) == queries;
  }
  return member(config.values(), "cross_attention_shape_for_attention") == "q";
}

// One pair of keys sizes both kinds of encoder layer. Null leaves each its own default.
inline void derive_attention_widths(Config& config, const Architecture& architecture, const Model& model) {
  const int64_t latent = model.size(latent_width);
  const int64_t cross_qk = model.size(cross_attention.qk);
  const int64_t self_qk = model.size(self_attention.qk);
  const bool by_queries = is_sized_by_queries(config, architecture, model);
  const bool has_default_qk =
      self_qk == latent && cross_qk == (by_queries ? latent : model.size(input_width));
  const bool has_default_v =
      model.size(cross_attention.v) == cross_qk && model.size(self_attention.v) == self_qk;

  config.derive("cross_attention_shape_for_attention", by_queries ? "q" : "kv");
  config.derive("qk_channels", has_default_qk ? Json() : Json(self_qk));
  config.derive("v_channels", has_default_v ? Json() : Json(model.size(self_attention.v)));
  config.derive("self_attention_widening_factor", model.size(self_attention.mlp) / latent);
  config.derive("cross_attention_widening_factor", model.size(cross_attention.mlp) / latent);
}

// `choice` holds the released count, which is assumed only where it divides the layer's widths.
inline void choose_heads(Config& config, const std::string& key, const Model& model, const Attention& layer,
                         Choice choice) {
  const int64_t width =
      std::gcd(std::gcd(model.size(layer.qk), model.size(layer.v)), model.size(latent_width));
  const std::string need = sentence("the tensors cannot tell ", key, ", only that it divides ", width);
  if (width % choice.assumed.get<int64_t>() != 0) choice = {.setting = choice.setting, .reason = need};
  const std::optional<int64_t> heads = config.choose_positive(key, choice);
  if (heads && width % *heads != 0) config.need(key, need);
}

inline void configure_task(Config& config, const Architecture& architecture, const Model& model) {
  const std::string released = as_released(architecture);
  if (architecture.is_classifier()) config.derive("num_labels", model.size(labels));
  switch (architecture.kind) {
    case Kind::language:
      config.derive("vocab_size", model.size(vocabulary));
      config.derive("max_position_embeddings", model.size(positions));
      break;
    case Kind::learned:
      config.derive("image_size", std::llround(std::sqrt(static_cast<double>(model.size(positions)))));
      break;
    case Kind::flow: config.assume("train_size", Shape{368, 496}, released); break;
    case Kind::multimodal:
      config.derive("num_labels", model.size(labels));
      config.derive("samples_per_patch", model.size(samples_per_patch));
      config.derive("output_num_channels", model.size(decoded_width));
      config.derive("_label_trainable_num_channels", model.size(label_query_width));
      config.choose_positive("image_size", {.assumed = 56, .reason = released});
      config.choose_positive("num_frames", {.assumed = 16, .reason = released});
      config.choose_positive("audio_samples_per_frame", {.assumed = 1920, .reason = released});
      config.assume("output_shape", Shape{1, 16, 224, 224}, released);
      break;
    case Kind::conv:
    case Kind::fourier: break;
  }
}

// The configuration beside the input, unless it is another model's, whose counts would load and be wrong.
inline Json own_configuration(const Input& input, const Architecture& architecture, const Model& model) {
  const Json& config = input.config("config.json");
  const bool is_own = member(config, "model_type") == "perceiver" &&
                      !contradicts(member(config, "architectures"), Json::array({architecture.class_name})) &&
                      !contradicts(member(config, "d_latents"), model.size(latent_width));
  return is_own ? config : Json();
}

inline Config configuration(const Input& input, const Architecture& architecture, const Model& model) {
  Config config(input, own_configuration(input, architecture, model));
  config.derive("model_type", "perceiver");
  config.derive("architectures", Json::array({architecture.class_name}));
  config.derive("num_latents", model.size(latent_count));
  config.derive("d_latents", model.size(latent_width));
  config.derive("d_model", model.size(input_width));
  config.derive("num_self_attends_per_block", model.count("n"));
  derive_attention_widths(config, architecture, model);

  const std::string released = as_released(architecture);
  config.choose_positive("num_blocks", {.assumed = architecture.blocks, .reason = released});
  choose_heads(config, "num_self_attention_heads", model, self_attention,
               {.setting = "heads", .assumed = architecture.self_attention_heads, .reason = released});
  choose_heads(config, "num_cross_attention_heads", model, cross_attention,
               {.assumed = architecture.cross_attention_heads, .reason = released});
  config.assume("use_query_residual", true, released);
  config.assume("hidden_act", "gelu_pytorch_tanh", "Haiku's GELU is the tanh approximation");
  configure_task(config, architecture, model);
  return config;
}

}  // namespace perceiver
