// CLIP's and T5's encoders, with transformers' names as the hub.
#pragma once

#include <string>
#include <string_view>

#include "diffusers/checkpoint.hpp"

namespace text_encoder {

using namespace weightport::sdk;

inline const Dim width("width");
inline const Dim mlp_width("mlp_width");
inline const Dim tokens("tokens");
inline const Dim positions("positions");
inline const Dim projection_width("projection_width");
inline const Dim attention_width("attention_width");
inline const Dim buckets("buckets");
inline const Dim heads("heads");

inline Rules clip_rules() {
  const Rules rules;
  rules.keep("text_model.embeddings.token_embedding.weight", {tokens, width});
  rules.keep("text_model.embeddings.position_embedding.weight", {positions, width});
  const Rules block = rules.under("text_model.encoder.layers.{n}.", "text_model.encoder.layers.{n}.");
  for (const char* name : {"layer_norm1.*", "layer_norm2.*"}) block.keep(name, {width});
  for (const char* name : {"q", "k", "v", "out"})
    block.keep(sentence("self_attn.", name, "_proj.*"), {width, width});
  block.keep("mlp.fc1.*", {mlp_width, width});
  block.keep("mlp.fc2.*", {width, mlp_width});
  rules.keep("text_model.final_layer_norm.*", {width});
  rules.keep("text_projection.weight", {projection_width, width}).optional();
  return rules;
}

inline Rules open_clip_rules() {
  const Rules rules;
  rules.rename("text_model.embeddings.token_embedding.weight", "token_embedding.weight", {tokens, width});
  rules.rename("text_model.embeddings.position_embedding.weight", "positional_embedding", {positions, width});
  const Rules block = rules.under("text_model.encoder.layers.{n}.", "transformer.resblocks.{n}.");
  block.rename("layer_norm1.*", "ln_1.*", {width});
  block.rename("layer_norm2.*", "ln_2.*", {width});
  block.join({"self_attn.q_proj.weight", "self_attn.k_proj.weight", "self_attn.v_proj.weight"},
             "attn.in_proj_weight", {3 * width, width});
  block.join({"self_attn.q_proj.bias", "self_attn.k_proj.bias", "self_attn.v_proj.bias"}, "attn.in_proj_bias",
             {3 * width});
  block.rename("self_attn.out_proj.*", "attn.out_proj.*", {width, width});
  block.rename("mlp.fc1.*", "mlp.c_fc.*", {mlp_width, width});
  block.rename("mlp.fc2.*", "mlp.c_proj.*", {width, mlp_width});
  rules.rename("text_model.final_layer_norm.*", "ln_final.*", {width});
  rules.rename("text_projection.weight", "text_projection", {projection_width, width}).transpose().optional();
  return rules;
}

inline Rules t5_rules() {
  const Rules rules;
  rules.keep("shared.weight", {tokens, width});
  rules.keep("encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight", {buckets, heads});
  const Rules block = rules.under("encoder.block.{n}.layer.", "encoder.block.{n}.layer.");
  for (const char* name : {"0", "1"}) block.keep(sentence(name, ".layer_norm.weight"), {width});
  for (const char* name : {"q", "k", "v"})
    block.keep(sentence("0.SelfAttention.", name, ".weight"), {attention_width, width});
  block.keep("0.SelfAttention.o.weight", {width, attention_width});
  for (const char* name : {"wi_0", "wi_1"})
    block.keep(sentence("1.DenseReluDense.", name, ".weight"), {mlp_width, width});
  block.keep("1.DenseReluDense.wo.weight", {width, mlp_width});
  rules.keep("encoder.final_layer_norm.weight", {width});
  return rules;
}

// Stable Diffusion 2 reads the last but one of OpenCLIP's 24 blocks.
inline constexpr int64_t blocks_in_sd2 = 23;

inline std::string open_clip_block(int64_t number) { return sentence("transformer.resblocks.", number, "."); }

inline void drop_what_sd2_skips(Tensors& open_clip, std::string_view prefix) {
  // Without the last block, nothing else would show a gap before it.
  if (!diffusers::names_under(open_clip, sentence(prefix, open_clip_block(blocks_in_sd2))).empty())
    open_clip.require(sentence(prefix, open_clip_block(blocks_in_sd2 - 1), "ln_1.weight"));
  for (const std::string& name : {open_clip_block(blocks_in_sd2), std::string("text_projection")})
    diffusers::drop_under(open_clip, sentence(prefix, name), "Stable Diffusion 2 stops before it");
}

// Its loaders build the whole encoder all the same.
inline void fill_what_sd2_skips(Tensors& open_clip) {
  const char* reason = "Stable Diffusion 2 stops before it";
  const Tensor embedding = open_clip.require("token_embedding.weight");
  open_clip.add("text_projection",
                fill(embedding.dtype(), {embedding.size(1), embedding.size(1)}, 0, reason));
  const std::string last = open_clip_block(blocks_in_sd2 - 1);
  for (const std::string& name : diffusers::names_under(open_clip, last)) {
    const std::string next = open_clip_block(blocks_in_sd2) + name.substr(last.size());
    const Tensor like = open_clip.require(name);
    if (!open_clip.contains(next)) open_clip.add(next, fill(like.dtype(), like.shape(), 0, reason));
  }
}

// FP8 can be filled only with zeros.
inline std::string dtype_for_constants(const Tensor& like) {
  return like.dtype().starts_with("F8") ? "F32" : like.dtype();
}

inline void add_logit_scale(Tensors& open_clip) {
  const std::string dtype = dtype_for_constants(open_clip.require("ln_final.weight"));
  open_clip.add("logit_scale", fill(dtype, {}, 4.6052, "only CLIP's training reads it"));
}

}  // namespace text_encoder
