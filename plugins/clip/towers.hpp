// The tensors that CLIP and SigLIP share, with transformers' names as the hub.
#pragma once

#include <string>
#include <weightport/sdk.hpp>

namespace clip {

using namespace weightport::sdk;

inline constexpr const char* open_clip = "open_clip";

struct Tower {
  std::string name;
  std::string index;  // of its blocks
  Dim width{name + "_width"};
  Dim mlp_width{name + "_mlp_width"};

  std::string blocks() const { return sentence(name, "_model.encoder.layers.{", index, "}."); }
};

inline const Tower text{"text", "t"};
inline const Tower vision{"vision", "v"};
inline const Dim tokens("tokens");
inline const Dim positions("positions");
inline const Dim patch("patch");
inline const Dim grid("grid");

// One tower alone is a generator's text encoder or image encoder, and not even a near miss.
inline bool has_both_towers(const Input& input) {
  if (!input.under("visual.").empty()) return input.contains("logit_scale");
  return !input.under("vision_model.").empty() && !input.under("text_model.").empty();
}

inline void join_attention(const Rules& block, const std::string& fused_stem, const Dim& width) {
  block.join({"self_attn.q_proj.weight", "self_attn.k_proj.weight", "self_attn.v_proj.weight"},
             fused_stem + "weight", {3 * width, width});
  block.join({"self_attn.q_proj.bias", "self_attn.k_proj.bias", "self_attn.v_proj.bias"}, fused_stem + "bias",
             {3 * width});
}

// open_clip's own transformer, under `prefix`.
inline void add_blocks(const Rules& rules, const Tower& tower, const std::string& prefix) {
  const Rules block =
      rules.under(tower.blocks(), sentence(prefix, "transformer.resblocks.{", tower.index, "}."));
  block.rename("layer_norm1.*", "ln_1.*", {tower.width});
  join_attention(block, "attn.in_proj_", tower.width);
  block.rename("self_attn.out_proj.*", "attn.out_proj.*", {tower.width, tower.width});
  block.rename("layer_norm2.*", "ln_2.*", {tower.width});
  block.rename("mlp.fc1.*", "mlp.c_fc.*", {tower.mlp_width, tower.width});
  block.rename("mlp.fc2.*", "mlp.c_proj.*", {tower.width, tower.mlp_width});
}

// The text tower but for its projection, and the buffers that some files have kept.
inline Rules shared_rules(const std::string& text_prefix) {
  const Rules rules;
  const Rules tower = rules.under("text_model.", text_prefix);
  tower.rename("embeddings.token_embedding.weight", "token_embedding.weight", {tokens, text.width});
  tower.rename("embeddings.position_embedding.weight", "positional_embedding", {positions, text.width});
  add_blocks(rules, text, text_prefix);
  tower.rename("final_layer_norm.*", "ln_final.*", {text.width});
  for (const char* name : {"text_model.embeddings.position_ids", "vision_model.embeddings.position_ids"})
    rules.drop(name, "the model makes this buffer itself").never_written();
  return rules;
}

// With nonscalar_logit_scale these have shape [1]. open_clip loads either shape into either model.
inline Tensors with_scalar_logits(const Input& input) {
  Tensors tensors = input.tensors();
  for (const char* name : {"logit_scale", "logit_bias"}) {
    const auto tensor = tensors.find(name);
    if (input.source() == open_clip && tensor && tensor->shape() == Shape{1})
      tensors.set(name, reshape(*tensor, {}));
  }
  return tensors;
}

}  // namespace clip
