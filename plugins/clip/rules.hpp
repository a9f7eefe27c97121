// CLIP's marks and rules.
#pragma once

#include <string>

#include "clip/towers.hpp"

namespace clip {

inline const Dim embedding("embedding");

// CustomTextCLIP has the same text tower as a module of its own.
inline std::string text_prefix(const Input& input) { return input.under("text.").empty() ? "" : "text."; }

inline Fingerprint open_clip_marks(const Input& input) {
  Fingerprint print(input, open_clip);
  if (input.under("visual.").empty()) return print;
  print.has("logit_scale")
      .lacks("visual.layer1.{...}", "a ResNet tower, which CLIPModel lacks")
      .lacks("visual.trunk.{...}", "an image tower from timm, which CLIPModel lacks")
      .lacks("text_decoder.{...}", "CoCa")
      .lacks("map_viz2txt_kv", "MaMMUT")
      .lacks("text.blocks.{...}", "open_clip's modern text tower, which CLIPModel lacks")
      .lacks("visual.attn_pool.{...}", "attentional pooling, as in CoCa")
      .lacks("text.transformer.encoder.{...}", "a text tower from transformers, which CLIPModel lacks")
      .lacks("visual.transformer.resblocks.0.ls_1.gamma", "LayerScale, which CLIPModel lacks");
  if (!print.holds()) return print;
  print.has("visual.class_embedding").has("visual.transformer.resblocks.{n}.attn.in_proj_weight");
  print.has(text_prefix(input) + "token_embedding.weight");
  print.lacks("logit_bias",
              "a sigmoid loss, for which CLIPModel has no bias. --drop logit_bias converts the towers");
  if (!input.contains("visual.ln_pre.weight"))
    print.against("lacks 'visual.ln_pre.weight': CLIPA or the like");
  // Its end token is 2, and CLIPModel takes that id to mean another pooling.
  constexpr int64_t xlm_v_vocabulary = 901'629;
  const auto words = print.find(text_prefix(input) + "token_embedding.weight");
  if (words && words->rank() > 0 && words->size(0) == xlm_v_vocabulary)
    print.against("it has XLM-V's vocabulary: MetaCLIP 2");
  return print;
}

inline Fingerprint transformers_marks(const Input& input) {
  Fingerprint print(input, "transformers");
  print.has("vision_model.embeddings.class_embedding").has("vision_model.pre_layrnorm.weight");
  return print.has("text_model.embeddings.token_embedding.weight")
      .has("visual_projection.weight")
      .model_type({"clip"});
}

inline Rules open_clip_rules(const std::string& prefix) {
  Rules rules = shared_rules(prefix);
  rules.rename("text_projection.weight", prefix + "text_projection", {embedding, text.width}).transpose();
  const Rules tower = rules.under("vision_model.", "visual.");
  tower.rename("embeddings.class_embedding", "class_embedding", {vision.width});
  tower.rename("embeddings.patch_embedding.weight", "conv1.weight", {vision.width, 3, patch, patch});
  tower.rename("embeddings.position_embedding.weight", "positional_embedding",
               {grid * grid + 1, vision.width});
  tower.rename("pre_layrnorm.*", "ln_pre.*", {vision.width});
  add_blocks(rules, vision, "visual.");
  tower.rename("post_layernorm.*", "ln_post.*", {vision.width});
  rules.rename("visual_projection.weight", "visual.proj", {embedding, vision.width}).transpose();
  rules.keep("logit_scale", Dims::scalar());
  for (const char* name : {"input_resolution", "context_length", "vocab_size"})
    rules.extra(name, "OpenAI's files keep this size as a tensor").never_written();
  rules.extra(prefix + "attn_mask", "the model makes this buffer itself").never_written();
  return rules;
}

}  // namespace clip
