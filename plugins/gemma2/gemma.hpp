// What Gemma 2, 3 and 4 have in common.
#pragma once

#include "language_models/decoder.hpp"

namespace language_models::gemma {

constexpr const char* final_cap = "final_logit_softcapping";
constexpr const char* pattern_in_gguf = "attention.sliding_window_pattern";

// A norm on either side of the attention and of the feed-forward.
inline void add_four_norms(const Rules& block) {
  block.rename("input_layernorm.weight", "attn_norm.weight", {D});
  block.rename("post_attention_layernorm.weight", "post_attention_norm.weight", {D});
  block.rename("pre_feedforward_layernorm.weight", "ffn_norm.weight", {D});
  block.rename("post_feedforward_layernorm.weight", "post_ffw_norm.weight", {D});
}

// Gemma 2 and 3 multiply by 1 + the weight, and llama.cpp by the weight.
inline void add_to_norms(Job& job, float amount) {
  for (const auto& [name, tensor] : job.tensors) {
    if (name.ends_with("norm.weight")) job.tensors.set(name, add(tensor, scalar(amount)));
  }
}

// Whether each block has a window, where each `period`th has none.
inline std::vector<bool> periodic_windows(const Job& job, int64_t period) {
  std::vector<bool> windows(static_cast<size_t>(job.model.count("n")));
  for (size_t i = 0; i < windows.size(); ++i) windows[i] = (i + 1) % static_cast<size_t>(period) != 0;
  return windows;
}

// The same by `layer_types`, if there are any.
inline std::vector<bool> windows_of(const Job& job, int64_t usual_period) {
  std::vector<bool> windows = periodic_windows(job, usual_period);
  if (!job.has("layer_types")) return windows;
  const Json& kinds = member(job.config, "layer_types");
  if (!kinds.is_array() || kinds.size() != windows.size())
    refuse(job.words_for("layer_types"), ", but there are ", windows.size(), " blocks");
  for (size_t i = 0; i < windows.size(); ++i) {
    windows[i] = kinds[i] == "sliding_attention";
    if (!windows[i] && kinds[i] != "full_attention")
      refuse(job.origin, " has ", shown(kinds[i]), " in layer_types, which is no attention of Gemma's");
  }
  return windows;
}

inline Json layer_types_of(const std::vector<bool>& windows) {
  Json kinds = Json::array();
  for (const bool has_window : windows) kinds.push_back(has_window ? "sliding_attention" : "full_attention");
  return kinds;
}

// 0 for none, as in GGUF.
inline double cap_of(const Job& job, const char* key) {
  if (job.has(key) && job.number(key) <= 0) refuse(job.words_for(key), ", which is not above 0");
  return job.has(key) ? job.number(key) : 0;
}

inline void take_cap(Job& job, const char* key, double usual) {
  const Json cap = job.take(key, Type::real);
  if (cap.is_null() && usual != 0) {
    job.assume(key, usual, sentence("llama.cpp's own value without ", key));
  } else {
    job.config[key] = cap == 0 ? Json() : cap;
    cap_of(job, key);  // which refuses a list, or a value below 0
  }
}

// GGUF has no key for it. llama.cpp knows the one release that differs, the 27B, by its number of blocks.
inline void settle_attention_scale(Job& job, int64_t blocks_of_27b) {
  const char* key = "query_pre_attn_scalar";
  const int64_t usual = job.model.count("n") == blocks_of_27b
                            ? job.count("hidden_size") / job.count("num_attention_heads")
                            : job.count("head_dim");
  if (job.input.source() == "gguf" && !job.has(key)) job.assume(key, usual, "llama.cpp's own value");
  if (job.number(key) <= 0) refuse(job.words_for(key), ", which is not above 0");
  if (job.input.target() == "gguf" && job.config[key] != usual)
    job.plan.inexact.push_back(sentence(job.words_for(key), ", but llama.cpp takes ", usual, " for it"));
}

}  // namespace language_models::gemma
