// Stable Diffusion 3's and 3.5's transformer. Its blocks differ, so each gets rules of its own.
#include <map>

#include "generators/family.hpp"

namespace weightport::generators {
namespace {

struct Block {
  std::string number;
  bool is_last = false;  // its text is only attended to
  bool is_dual = false;  // its image has a second attention
  bool has_qk_norm = false;

  bool has(const std::string& variant) const {
    if (variant == "not_last") return !is_last;
    return (!variant.starts_with("dual") || is_dual) && (!variant.ends_with("qk_norm") || has_qk_norm);
  }
};

std::string numbered(std::string path, const std::string& number) {
  return path.replace(path.find("{n}"), 3, number);
}

// A block or a variant counts if any of its tensors is there, so that the others are missed by name.
std::vector<Block> blocks_of(const Tensors& tensors, bool is_single_file) {
  const std::string_view prefix = is_single_file ? "joint_blocks." : "transformer_blocks.";
  std::map<std::string, Block> found;
  bool has_qk_norm = false;
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with(prefix)) continue;
    Block& block = found[name.substr(prefix.size(), name.find('.', prefix.size()) - prefix.size())];
    block.is_dual |= name.find(".attn2.") != std::string::npos;
    has_qk_norm |= name.ends_with(is_single_file ? ".ln_q.weight" : ".norm_q.weight");
  }
  std::vector<Block> blocks;
  const auto is_there = [&](size_t number) { return found.contains(std::to_string(number)); };
  for (size_t i = 0; i == 0 || is_there(i) || is_there(i + 1); ++i) {
    const std::string number = std::to_string(i);
    blocks.push_back({number, false, is_there(i) && found.at(number).is_dual, has_qk_norm});
  }
  blocks.back().is_last = true;
  return blocks;
}

Module in_block(Module module, const Block& block) {
  const Dim D("D");
  if (module.swapped == Swapped::in_last_block) {
    module.shape = {(block.is_last ? 2 : 6) * D, D};
    module.swapped = block.is_last ? Swapped::always : Swapped::never;
  } else if (module.single_file.ends_with("adaLN_modulation.1")) {
    module.shape = {(block.is_dual ? 9 : 6) * D, D};
  }
  module.single_file = numbered(module.single_file, block.number);
  for (std::string& path : module.diffusers) path = numbered(path, block.number);
  return module;
}

struct Sd3 : Generator {
  Sd3()
      : Generator({.name = "sd3",
                   .version = "1.0.0",
                   .summary = "Stable Diffusion 3's and 3.5's transformer",
                   .options = {{"heads", "for 3.0 at an unreleased width: the number of attention heads"}}},
                  {"SD3Transformer2DModel"},
                  {{"joint_blocks.0.x_block.attn.qkv.weight", "transformer_blocks.0.attn.add_q_proj.weight"},
                   {"x_embedder.proj.weight", "pos_embed.proj.weight"},
                   {"y_embedder.mlp.0.weight", "time_text_embed.text_embedder.linear_1.weight"},
                   {"final_layer.adaLN_modulation.1.weight", "norm_out.linear.weight"}}) {}

  Rules rules(const Input& input, Tensors& tensors) const override {
    const Transformer transformer = sd3();
    respell(transformer, tensors);
    const std::vector<Block> blocks = blocks_of(tensors, input.source() == single_file);
    const Rules rules;
    for (const Module& module : transformer.modules) {
      if (!module.single_file.starts_with("joint_blocks.")) {
        add_rule(rules, module);
        continue;
      }
      for (const Block& block : blocks) {
        if (block.has(module.variant)) add_rule(rules, in_block(module, block));
      }
    }
    return rules;
  }

  void configure(Configuration& config, const Input& /*input*/, Model& model) const override {
    const std::vector<Block> blocks = blocks_of(model.tensors, true);
    Json dual = Json::array();
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (blocks[i].is_dual) dual.push_back(i);
    }
    config.size("patch_size", Dim("K"));
    config.size("in_channels", Dim("C"));
    config.size("out_channels", Dim("O"));
    config.value("num_layers", blocks.size());
    config.size("joint_attention_dim", Dim("T"));
    config.size("caption_projection_dim", Dim("D"));
    config.size("pooled_projection_dim", Dim("P"));
    config.size("pos_embed_max_size", Dim("G"));
    config.value("dual_attention_layers", dual);
    config.assumed("sample_size", 128, "every release makes images of 1024 pixels");
    config.value("qk_norm", blocks.front().has_qk_norm ? Json("rms_norm") : Json());
    if (!blocks.front().has_qk_norm) return config.heads(64, has_released_width(sd3(), model));
    config.size("attention_head_dim", Dim("H"));
    config.size("num_attention_heads", heads_of(model), "heads");
  }
};

}  // namespace
}  // namespace weightport::generators

WEIGHTPORT_PLUGIN(weightport::generators::Sd3)
