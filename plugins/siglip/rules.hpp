// SigLIP's marks and rules.
#pragma once

#include "clip/towers.hpp"

namespace siglip {

using namespace clip;

inline Fingerprint open_clip_marks(const Input& input) {
  Fingerprint print(input, open_clip);
  if (!input.contains("visual.trunk.attn_pool.latent")) return print;
  print.has("visual.trunk.attn_pool.latent").has("text.token_embedding.weight").has("logit_scale");
  print.lacks("visual.trunk.embeds.{...}", "NaFlex, which SiglipModel lacks")
      .lacks("visual.trunk.norm_pre.weight", "a norm before the blocks, as in Perception Encoder")
      .lacks("visual.head.{...}", "a projection of the image, which SiglipModel lacks")
      .lacks("text.transformer.encoder.{...}", "a text tower from transformers, which SiglipModel lacks");
  if (print.holds() && !input.contains("text.text_projection.bias"))
    print.against("lacks 'text.text_projection.bias': SiglipModel projects the text, with a bias");
  return print;
}

inline Fingerprint transformers_marks(const Input& input) {
  Fingerprint print(input, "transformers");
  if (!input.contains("vision_model.head.probe")) return print;
  print.has("vision_model.head.probe").has("text_model.head.weight");
  const auto patches = input.find("vision_model.embeddings.patch_embedding.weight");
  if (patches && patches->rank() == 2) print.against("it embeds patches with a linear layer: NaFlex");
  return print.model_type({"siglip"});
}

inline Rules open_clip_rules() {
  const Dim& width = vision.width;
  Rules rules = shared_rules("text.");
  rules.rename("text_model.head.*", "text.text_projection.*", {width, text.width});
  for (const char* name : {"logit_scale", "logit_bias"}) rules.keep(name, {1}).reshape(Dims::scalar());

  const Rules tower = rules.under("vision_model.", "visual.trunk.");
  tower.rename("embeddings.patch_embedding.*", "patch_embed.proj.*", {width, 3, patch, patch});
  tower.rename("embeddings.position_embedding.weight", "pos_embed", {grid * grid, width})
      .reshape({1, grid * grid, width});
  const Rules block = rules.under(vision.blocks(), "visual.trunk.blocks.{v}.");
  block.rename("layer_norm1.*", "norm1.*", {width});
  join_attention(block, "attn.qkv.", width);
  block.rename("self_attn.out_proj.*", "attn.proj.*", {width, width});
  block.rename("layer_norm2.*", "norm2.*", {width});
  tower.rename("post_layernorm.*", "norm.*", {width});

  const Rules pool = tower.under("head.", "attn_pool.");
  pool.rename("probe", "latent", {1, 1, width});
  pool.split("attention.in_proj_weight", {"q.weight", "kv.weight"}, {3 * width, width})
      .sizes({width, 2 * width});
  pool.split("attention.in_proj_bias", {"q.bias", "kv.bias"}, {3 * width}).sizes({width, 2 * width});
  pool.rename("attention.out_proj.*", "proj.*", {width, width});
  pool.rename("layernorm.*", "norm.*", {width});
  for (const Rules& each : {block, pool}) {
    each.keep("mlp.fc1.*", {vision.mlp_width, width});
    each.keep("mlp.fc2.*", {width, vision.mlp_width});
  }
  return rules;
}

}  // namespace siglip
