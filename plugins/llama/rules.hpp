// Meta's names, which are the hub, against transformers'.
#pragma once

#include <weightport/sdk.hpp>

namespace llama {

using namespace weightport::sdk;

// Width, feed-forward width, vocabulary, key heads, and the head size, which the tensors cannot tell.
inline const Dim D("D"), F("F"), V("V"), key_heads("key_heads"), head_size("head_size");

// Meta rotates neighbouring rows of a head together; transformers pairs its first half with its second.
inline void regroup_rotary_pairs(Rule rule, const Dim& rows) {
  rule.reshape({any_size, head_size / 2, 2, D}).permute({0, 2, 1, 3}).reshape({rows, D});
}

inline Rules transformers_rules(size_t embedding_parts_axis) {
  constexpr const char* recomputed = "the model computes it from rope_theta";
  const Dim K = key_heads * head_size;

  const Rules rules;
  rules.rename("norm.weight", "model.norm.weight", {D});
  rules.rename("tok_embeddings.weight", "model.embed_tokens.weight", {V, D}).parts_axis(embedding_parts_axis);
  rules.rename("output.weight", "lm_head.weight", {V, D}).parts_axis(0);
  rules.drop("rope.freqs", recomputed).never_written();
  rules.extra("model.rotary_emb.inv_freq", recomputed).never_written();

  const Rules layer = rules.under("layers.{n}.", "model.layers.{n}.");
  layer.rename("attention_norm.weight", "input_layernorm.weight", {D});
  layer.rename("ffn_norm.weight", "post_attention_layernorm.weight", {D});

  const Rules attention = layer.under("attention.", "self_attn.");
  regroup_rotary_pairs(attention.rename("wq.weight", "q_proj.weight", {D, D}).parts_axis(0), D);
  regroup_rotary_pairs(attention.rename("wk.weight", "k_proj.weight", {K, D}).parts_axis(0), K);
  attention.rename("wv.weight", "v_proj.weight", {K, D}).parts_axis(0);
  attention.rename("wo.weight", "o_proj.weight", {D, D}).parts_axis(1);
  attention.extra("rotary_emb.inv_freq", recomputed).never_written();

  const Rules mlp = layer.under("feed_forward.", "mlp.");
  mlp.rename("w1.weight", "gate_proj.weight", {F, D}).parts_axis(0);
  mlp.rename("w3.weight", "up_proj.weight", {F, D}).parts_axis(0);
  mlp.rename("w2.weight", "down_proj.weight", {D, F}).parts_axis(1);
  return rules;
}

}  // namespace llama
