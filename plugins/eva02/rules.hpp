// EVA-02's layouts against `original`.
#pragma once

#include <weightport/sdk.hpp>

namespace eva02 {

using namespace weightport::sdk;

// Width, MLP width, channels, patch side, patches along a side, head size, classes.
inline const Dim D("D"), F("F"), C("C"), P("P"), G("G"), H("H"), classes("classes");

inline Rules mmpretrain_rules() {
  const Rules rules;
  rules.rename("head.*", "head.fc.*", {classes, D}).optional();
  rules.drop("mask_token", "only pre-training reads it", {1, 1, D});
  rules.drop("lm_head.*", "only pre-training reads it", {any_size, D});

  const Rules backbone = rules.under("", "backbone.");
  backbone.keep("cls_token", {1, 1, D});
  backbone.keep("pos_embed", {1, G * G + 1, D});
  backbone.rename("patch_embed.proj.*", "patch_embed.projection.*", {D, C, P, P});
  backbone.rename("norm.*", "ln1.*", {D}).optional();
  backbone.rename("fc_norm.*", "ln2.*", {D}).optional();

  const Rules block = backbone.under("blocks.{n}.", "layers.{n}.");
  const Rules attention = block.under("attn.", "attn.");
  const Rules mlp = block.under("mlp.", "mlp.");
  for (const Rules& owner : {backbone, attention}) {
    owner.keep("rope.freqs_cos", {G * G, H});
    owner.keep("rope.freqs_sin", {G * G, H});
  }
  block.keep("norm1.*", {D});
  block.keep("norm2.*", {D});
  attention.keep("proj.*", {D, D});
  attention.join({"q_bias", zeros, "v_bias"}, "qkv.bias", {3 * D}).because("the original has no key bias");
  mlp.keep("w3.*", {D, F});

  attention.unless("split").keep("qkv.weight", {3 * D, D});
  mlp.unless("split").keep("w12.*", {2 * F, D});

  attention.when("split").join({"q_proj.weight", "k_proj.weight", "v_proj.weight"}, "qkv.weight", {3 * D, D});
  mlp.when("split").join({"w1.*", "w2.*"}, "w12.*", {2 * F, D});
  mlp.when("split").rename("ffn_ln.*", "norm.*", {F});
  return rules;
}

inline Rules timm_rules() {
  const Rules rules;
  rules.keep("head.*", {classes, D}).optional();
  rules.drop("mask_token", "only pre-training reads it", {1, 1, D});
  rules.drop("lm_head.*", "only pre-training reads it", {any_size, D});
  rules.keep("cls_token", {1, 1, D});
  rules.keep("pos_embed", {1, G * G + 1, D});
  rules.keep("patch_embed.proj.*", {D, C, P, P});
  rules.keep("norm.*", {D}).optional();
  rules.keep("fc_norm.*", {D}).optional();

  const Rules block = rules.under("blocks.{n}.", "blocks.{n}.");
  const Rules attention = block.under("attn.", "attn.");
  const Rules mlp = block.under("mlp.", "mlp.");
  for (const Rules& owner : {rules, attention}) {
    for (const char* table : {"rope.freqs_cos", "rope.freqs_sin"})
      owner.drop(table, "timm computes its rope tables", {G * G, H});
  }
  block.keep("norm1.*", {D});
  block.keep("norm2.*", {D});
  attention.keep("proj.*", {D, D});
  mlp.rename("w3.*", "fc2.*", {D, F});

  attention.unless("split").keep("qkv.weight", {3 * D, D});
  attention.unless("split").keep("q_bias", {D});
  attention.unless("split").keep("v_bias", {D});
  mlp.unless("split").rename("w12.*", "fc1.*", {2 * F, D});

  for (const char* name : {"q_proj.weight", "k_proj.weight", "v_proj.weight"})
    attention.when("split").keep(name, {D, D});
  attention.when("split").rename("q_bias", "q_proj.bias", {D});
  attention.when("split").rename("v_bias", "v_proj.bias", {D});
  mlp.when("split").rename("w1.*", "fc1_g.*", {F, D});
  mlp.when("split").rename("w2.*", "fc1_x.*", {F, D});
  mlp.when("split").rename("ffn_ln.*", "norm.*", {F});
  return rules;
}

}  // namespace eva02
