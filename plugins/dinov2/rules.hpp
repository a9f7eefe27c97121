// DINOv2's layouts against `original`. Models with a DINOv2 backbone add these tables under their own prefix.
#pragma once

#include <cmath>
#include <weightport/sdk.hpp>

namespace dinov2 {

using namespace weightport::sdk;

// Width, MLP width, channels, patch side, patches along a side, registers, classes.
inline const Dim D("D"), F("F"), C("C"), P("P"), G("G"), R("R"), classes("classes");

inline constexpr const char* mask_token_reason = "only masked training reads it";

inline void add_transformers_rules(const Rules& rules) {
  const Rules embeddings = rules.under("", "embeddings.");
  embeddings.keep("cls_token", {1, 1, D});
  embeddings.rename("pos_embed", "position_embeddings", {1, G * G + 1, D});
  embeddings.keep("register_tokens", {1, R, D}).optional();
  embeddings.keep("mask_token", {1, D}).fill({.like = "cls_token"}).because(mask_token_reason);
  embeddings.rename("patch_embed.proj.*", "patch_embeddings.projection.*", {D, C, P, P});
  rules.rename("norm.*", "layernorm.*", {D});

  const Rules block = rules.under("blocks.{n}.", "encoder.layer.{n}.");
  block.keep("norm1.*", {D});
  block.keep("norm2.*", {D});
  block.rename("ls1.gamma", "layer_scale1.lambda1", {D});
  block.rename("ls2.gamma", "layer_scale2.lambda1", {D});
  block.under("attn.", "attention.attention.").split("qkv.*", {"query.*", "key.*", "value.*"}, {3 * D, D});
  block.rename("attn.proj.*", "attention.output.dense.*", {D, D});
  block.unless("swiglu").keep("mlp.fc1.*", {F, D});
  block.unless("swiglu").keep("mlp.fc2.*", {D, F});
  block.when("swiglu").rename("mlp.w12.*", "mlp.weights_in.*", {2 * F, D});
  block.when("swiglu").rename("mlp.w3.*", "mlp.weights_out.*", {D, F});
}

inline void add_refiners_rules(const Rules& rules) {
  rules.rename("cls_token", "Concatenate.ClassToken.Parameter.weight", {1, 1, D}).reshape({1, D});
  rules.rename("pos_embed", "PositionalEncoder.PositionalEmbedding.Parameter.weight", {1, G * G + 1, D})
      .reshape({G * G + 1, D});
  rules.rename("register_tokens", "Registers.Parameter.weight", {1, R, D}).reshape({R, D}).optional();
  rules.drop("mask_token", mask_token_reason, {1, D}).fill({.like = "cls_token"});
  rules.rename("patch_embed.proj.*", "Concatenate.PatchEncoder.Conv2d.*", {D, C, P, P});
  rules.rename("norm.*", "LayerNorm.*", {D});

  const Rules attention = rules.under("blocks.{n}.", "Transformer.TransformerLayer{?_n+1}.Residual_1.");
  attention.rename("norm1.*", "LayerNorm.*", {D});
  attention.rename("ls1.gamma", "LayerScale.weight", {D});
  attention.under("attn.", "SelfAttention.Distribute.")
      .split("qkv.*", {"Linear_1.*", "Linear_2.*", "Linear_3.*"}, {3 * D, D});
  attention.rename("attn.proj.*", "SelfAttention.Linear.*", {D, D});

  const Rules mlp = rules.under("blocks.{n}.", "Transformer.TransformerLayer{?_n+1}.Residual_2.");
  mlp.rename("norm2.*", "LayerNorm.*", {D});
  mlp.rename("ls2.gamma", "LayerScale.weight", {D});
  mlp.unless("swiglu").rename("mlp.fc1.*", "FeedForward.Linear_1.*", {F, D});
  mlp.unless("swiglu").rename("mlp.fc2.*", "FeedForward.Linear_2.*", {D, F});
  // The original gates with the first half, and refiners' GLU with the second.
  mlp.when("swiglu").rename("mlp.w12.*", "FeedForward.Linear_1.*", {2 * F, D}).swap_halves();
  mlp.when("swiglu").rename("mlp.w3.*", "FeedForward.Linear_2.*", {D, F});
}

// Where there are registers, the class token's position must have been added to it first.
inline void add_timm_rules(const Rules& rules) {
  rules.keep("cls_token", {1, 1, D});
  rules.unless("registers").keep("pos_embed", {1, G * G + 1, D});
  rules.when("registers")
      .split("pos_embed", {zeros, "pos_embed"}, {1, G * G + 1, D})
      .axis(1)
      .sizes({1, G * G})
      .because("timm's class token holds its own position");
  rules.when("registers").rename("register_tokens", "reg_token", {1, R, D});
  rules.drop("mask_token", mask_token_reason, {1, D}).fill({.like = "cls_token"});
  rules.keep("patch_embed.proj.*", {D, C, P, P});
  rules.keep("norm.*", {D});

  const Rules block = rules.under("blocks.{n}.", "blocks.{n}.");
  for (const char* name : {"norm1.*", "norm2.*", "ls1.gamma", "ls2.gamma"}) block.keep(name, {D});
  block.keep("attn.qkv.*", {3 * D, D});
  block.keep("attn.proj.*", {D, D});
  block.unless("swiglu").keep("mlp.fc1.*", {F, D});
  block.unless("swiglu").keep("mlp.fc2.*", {D, F});
  block.when("swiglu").rename("mlp.w12.*", "mlp.fc1.*", {2 * F, D});
  block.when("swiglu").rename("mlp.w3.*", "mlp.fc2.*", {D, F});
}

// The linear classifier reads the class token, and then the mean of the patches.
inline void add_classifier_rules(const Rules& transformers, const Rules& timm) {
  transformers.when("classifier").rename("linear_head.*", "classifier.*", {classes, 2 * D});
  timm.when("classifier")
      .split("linear_head.weight", {"head.weight", zeros}, {classes, 2 * D})
      .axis(1)
      .because(
          "timm's head reads the class token alone, and not the mean of the patches. --drop of the "
          "classifier converts the rest");
  timm.when("classifier").rename("linear_head.bias", "head.bias", {classes});
}

// Whether a pos_embed has a row for the class token beside those of a square grid.
inline bool has_class_position(const Tensor& positions) {
  if (positions.rank() != 3 || positions.size(1) < 2) return false;
  const double side = std::sqrt(static_cast<double>(positions.size(1) - 1));
  return side == std::floor(side);
}

// `block` is how a block's names start, which differs where training has grouped the blocks in chunks.
inline Fingerprint original_marks(const Input& input, const std::string& layout, const std::string& prefix,
                                  const std::string& block = "blocks.{n}.") {
  Fingerprint marks(input, layout, prefix);
  marks.has("cls_token").has("pos_embed").has(block + "ls1.gamma").has(block + "attn.qkv.bias");
  marks.lacks("head.weight", "the original has no such classifier, as timm's models and DeiT III have");
  marks.lacks("reg_token", "timm's models with registers have no position for the class token");
  if (const auto positions = marks.find("pos_embed"); positions && !has_class_position(*positions)) {
    marks.against(sentence(quote(positions->name()), " has shape ", positions->shape(),
                           ", not the n*n+1 rows of DINOv2 (DeiT III has n*n)"));
  }
  return marks.variant(marks.find(block + "mlp.w12.weight") ? "swiglu" : "mlp");
}

inline Fingerprint transformers_marks(const Input& input, const std::string& layout,
                                      const std::string& prefix) {
  Fingerprint marks(input, layout, prefix);
  marks.has("embeddings.cls_token").has("embeddings.position_embeddings");
  marks.has("encoder.layer.{n}.layer_scale1.lambda1").has("encoder.layer.{n}.attention.attention.query.bias");
  return marks.variant(marks.find("encoder.layer.{n}.mlp.weights_in.weight") ? "swiglu" : "mlp");
}

}  // namespace dinov2
