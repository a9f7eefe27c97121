// The tensors that Swin and Swin V2 share. The hub is timm's, as it has spelt them since version 0.9.
#pragma once

#include <charconv>
#include <string>
#include <weightport/sdk.hpp>

namespace swin {

using namespace weightport::sdk;

// A stage's width, MLP width and heads; the width of the stage before.
inline const Dim C("C{s}"), F("F{s}"), H("H{s}"), C_before("C{s-1}");
inline const Dim P("P"), channels("channels"), classes("classes");

// Where the two versions have rules of their own.
struct Places {
  Rules merging;
  Rules attention;
};

// `base` is transformers' prefix of all but the classifier.
inline Places add_shared_rules(const Rules& rules, const std::string& base) {
  const Dim first("C0");
  const Dim last("C{last}");
  rules.rename("head.fc.*", "classifier.*", {classes, last}).optional();
  const Rules model = rules.under("", base);
  model.rename("patch_embed.proj.*", "embeddings.patch_embeddings.projection.*", {first, channels, P, P});
  model.rename("patch_embed.norm.*", "embeddings.norm.*", {first});
  model.extra("embeddings.mask_token", "only masked training reads it");
  model.rename("norm.*", "layernorm.*", {last});

  const Rules merging = model.under("layers.{s}.downsample.", "encoder.layers.{s-1}.downsample.");
  merging.keep("reduction.weight", {2 * C_before, 4 * C_before});

  const Rules block = model.under("layers.{s}.blocks.{b}.", "encoder.layers.{s}.blocks.{b}.");
  block.rename("norm1.*", "layernorm_before.*", {C});
  block.rename("norm2.*", "layernorm_after.*", {C});
  block.rename("attn.proj.*", "attention.output.dense.*", {C, C});
  block.rename("mlp.fc1.*", "intermediate.dense.*", {F, C});
  block.rename("mlp.fc2.*", "output.dense.*", {C, F});

  const Rules attention = block.under("attn.", "attention.self.");
  attention.split("qkv.weight", {"query.weight", "key.weight", "value.weight"}, {3 * C, C});

  const std::string computed = "the class computes it";
  block.drop("attn_mask", computed).never_written();
  for (const char* buffer : {"relative_position_index", "relative_coords_table"}) {
    attention.drop(buffer, computed).never_written();
    attention.extra(buffer, computed);
  }
  return {merging, attention};
}

// Microsoft's code, and timm before 0.9, merge patches at the end of a stage and not at the start of the
// next.
inline Tensors in_todays_timm(const Input& input) {
  constexpr std::string_view stages = "layers.";
  const bool merges_at_the_end = !input.under("layers.0.downsample.").empty();
  Tensors tensors;
  for (const auto& [own, tensor] : input.tensors()) {
    std::string name = own;
    if (name == "head.weight" || name == "head.bias") name.insert(name.find('.'), ".fc");
    if (merges_at_the_end && name.starts_with(stages)) {
      uint16_t stage = 0;
      const auto [rest, error] = std::from_chars(own.data() + stages.size(), own.data() + own.size(), stage);
      if (error == std::errc() && std::string_view(rest).starts_with(".downsample."))
        name = sentence(stages, stage + 1, rest);
    }
    tensors.add(name, tensor);
  }
  return tensors;
}

// The classes of transformers 5 have other names than the files that they save.
inline Tensors as_transformers_saves(const Input& input, const std::string& prefix, const std::string& base) {
  Tensors tensors;
  for (const auto& [own, tensor] : input.tensors()) {
    std::string name = own.starts_with(prefix) ? own.substr(prefix.size()) : own;
    for (const auto& [in_class, saved] :
         {std::pair<std::string_view, const char*>(".q_proj.", ".self.query."),
          {".k_proj.", ".self.key."},
          {".v_proj.", ".self.value."},
          {".o_proj.", ".output.dense."},
          {".relative_position_bias.", ".self."},
          {".mlp.fc1.", ".intermediate.dense."},
          {".mlp.fc2.", ".output.dense."}}) {
      if (const size_t at = name.find(in_class); at != std::string::npos)
        name.replace(at, in_class.size(), saved);
    }
    tensors.add(name.starts_with("classifier.") ? name : base + name, tensor);
  }
  return tensors;
}

}  // namespace swin
