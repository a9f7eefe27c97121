// Meta's params.json and transformers' config.json, each made from the tensors and from either of them.
#pragma once

#include <string>

#include "llama/rules.hpp"

namespace llama {

// What the file beside the input says, in transformers' terms. Null where it is silent.
struct Stated {
  std::string file{};  // empty if there is none
  Json width{};
  Json heads{};
  Json key_heads{};
  Json norm_eps{};
  Json rope_theta{};
  Json rope_scaling{};
};

inline Json first_of(const Json& value, const Json& otherwise) { return value.is_null() ? otherwise : value; }

// What use_scaled_rope does in Meta's code, where the factor is 8.
inline Json llama3_scaling(double factor) {
  return {{"rope_type", "llama3"},
          {"factor", factor},
          {"low_freq_factor", 1.0},
          {"high_freq_factor", 4.0},
          {"original_max_position_embeddings", 8192}};
}

inline Stated stated_in_params(const Json& params) {
  return {.file = "params.json",
          .width = member(params, "dim"),
          .heads = member(params, "n_heads"),
          .key_heads = member(params, "n_kv_heads"),
          .norm_eps = first_of(member(params, "norm_eps"), 1e-5),
          .rope_theta = first_of(member(params, "rope_theta"), 10'000.0),
          .rope_scaling = member(params, "use_scaled_rope") == true ? llama3_scaling(8) : Json()};
}

// transformers 5 holds in rope_parameters what 4 held in rope_theta and rope_scaling.
inline Stated stated_in_config(const Json& config) {
  Json rope = first_of(member(config, "rope_scaling"), member(config, "rope_parameters"));
  const Json theta = first_of(member(rope, "rope_theta"), member(config, "rope_theta"));
  const Json type = first_of(member(rope, "rope_type"), member(rope, "type"));
  if (!contradicts(type, "default")) {
    rope = nullptr;
  } else {
    rope.erase("rope_theta");
    rope.erase("type");
    rope["rope_type"] = type;
  }
  return {.file = "config.json",
          .width = member(config, "hidden_size"),
          .heads = member(config, "num_attention_heads"),
          .key_heads = member(config, "num_key_value_heads"),
          .norm_eps = first_of(member(config, "rms_norm_eps"), 1e-6),
          .rope_theta = first_of(theta, 10'000.0),
          .rope_scaling = rope};
}

// Where both files are there, that of the input's own layout counts.
inline Stated stated_beside(const Input& input) {
  const Json& params = input.config("params.json");
  const Json& config = input.config("config.json");
  if (!params.is_null() && (input.source() == "original" || config.is_null()))
    return stated_in_params(params);
  return config.is_null() ? Stated() : stated_in_config(config);
}

inline bool has_llama3_vocabulary(const Model& model) { return model.size(V) == 128'256; }

inline void choose_norm_eps(Config& config, const char* key, const Stated& stated) {
  config.choose(key, {.given = stated.norm_eps, .assumed = 1e-5, .reason = "as in Llama 2 and 3"});
}

inline Json choose_rope_theta(Config& config, const Model& model, const Stated& stated) {
  const bool is_llama3 = has_llama3_vocabulary(model);
  return config.choose("rope_theta",
                       {.given = stated.rope_theta,
                        .assumed = is_llama3 ? 500'000.0 : 10'000.0,
                        .reason = is_llama3 ? "as in Llama 3" : "as in Llama 2; Llama 3 has 500000"});
}

inline constexpr const char* unscaled_reason =
    "as up to Llama 3.0; later releases scale the rotary embedding";

inline Config params_of(const Input& input, const Model& model, const Stated& stated) {
  Config params(input);
  params.derive("dim", model.size(D));
  params.derive("n_layers", model.count("n"));
  params.derive("n_heads", model.size(D) / model.size(head_size));
  params.derive("n_kv_heads", model.size(key_heads));
  params.derive("vocab_size", model.size(V));
  // Meta's code rounds 8D/3, times the multiplier, up to the multiple.
  params.derive("multiple_of", model.size(F));
  if (const int64_t unrounded = model.size(8 * D) / 3; model.size(F) < unrounded) {
    params.derive("ffn_dim_multiplier", static_cast<double>(model.size(F)) / static_cast<double>(unrounded));
  }
  choose_norm_eps(params, "norm_eps", stated);
  choose_rope_theta(params, model, stated);

  // Llama 2's code takes no use_scaled_rope, so the key is written only where it has something to say.
  const Json& scaling = stated.rope_scaling;
  if (scaling == llama3_scaling(8)) {
    params.choose("use_scaled_rope", {.given = true});
  } else if (scaling == llama3_scaling(32)) {
    params.assume("use_scaled_rope", true,
                  "as in Llama 3.2, though Meta's code scales by 8 and config.json by 32");
  } else if (!scaling.is_null()) {
    params.choose("use_scaled_rope",
                  {.reason = "Meta's code cannot scale the rotary embedding as " + scaling.dump()});
  } else if (stated.file.empty() && has_llama3_vocabulary(model)) {
    params.assume("use_scaled_rope", false, unscaled_reason);
  }
  return params;
}

// What a config.json of the input's own would have said.
inline void choose_unstated(Config& config, const Model& model, const Stated& stated, bool is_tied) {
  choose_norm_eps(config, "rms_norm_eps", stated);
  const Json theta = choose_rope_theta(config, model, stated);
  const bool is_scaled = !stated.rope_scaling.is_null();
  const bool is_llama32 =
      is_tied && has_llama3_vocabulary(model) && (model.size(D) == 2048 || model.size(D) == 3072);
  if (is_llama32 && (is_scaled || stated.file.empty())) {
    config.assume("rope_scaling", llama3_scaling(32),
                  "as in transformers' Llama 3.2; Meta's code has the factor 8");
  } else if (is_scaled) {
    config.choose("rope_scaling", {.given = stated.rope_scaling});
  } else if (stated.file.empty()) {
    config.assume("rope_scaling", {{"rope_type", "default"}}, unscaled_reason);
  }
  const int64_t context = is_scaled || is_llama32 ? 131'072
                          : theta == 500'000      ? 8192
                          : theta == 1'000'000    ? 16'384
                                                  : 4096;
  config.assume("max_position_embeddings", context, "as in the releases with this rotary embedding");
  if (has_llama3_vocabulary(model)) {
    config.assume("bos_token_id", 128'000, "as in Llama 3");
    config.assume("eos_token_id", Shape{128'001, 128'008, 128'009},
                  "the end of a text, a message or a turn in Llama 3");
  }
}

inline Config config_of(const Input& input, const Model& model, const Stated& stated, bool is_tied) {
  const bool inherits = stated.file == "config.json";
  Config config(input, inherits ? input.config("config.json") : Json());
  config.derive("model_type", "llama");
  config.derive("architectures", Json::array({"LlamaForCausalLM"}));
  config.derive("hidden_size", model.size(D));
  config.derive("intermediate_size", model.size(F));
  config.derive("vocab_size", model.size(V));
  config.derive("num_hidden_layers", model.count("n"));
  config.derive("num_attention_heads", model.size(D) / model.size(head_size));
  config.derive("num_key_value_heads", model.size(key_heads));
  config.derive("head_dim", model.size(head_size));
  config.derive("tie_word_embeddings", is_tied);
  if (!inherits) choose_unstated(config, model, stated, is_tied);
  return config;
}

}  // namespace llama
