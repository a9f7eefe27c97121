// How a single file spells diffusers' modules. It numbers a UNet's blocks through all the levels.
#pragma once

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "diffusers/checkpoint.hpp"

namespace diffusers {

// What the numbers in a single file's names depend on.
struct Numbering {
  struct Level {
    size_t layers = 0;
    bool attends_on_the_way_up = false;
    size_t blocks_before = 0;
  };

  std::vector<Level> levels;
  size_t hint_layers = 0;  // of a ControlNet, between the first and the last

  void add_level(size_t layers, bool attends_on_the_way_up = false) {
    levels.push_back({layers, attends_on_the_way_up, levels.empty() ? 0 : blocks_through(levels.back())});
  }

  size_t first_input_block(size_t level) const { return 1 + levels[level].blocks_before; }
  size_t first_output_block(size_t level) const {
    return blocks_through(levels.back()) - blocks_through(levels[level]);
  }

 private:
  // A level has one more block than layers: a downsampler on the way down, a further layer on the way up.
  static size_t blocks_through(const Level& level) { return level.blocks_before + level.layers + 1; }
};

inline Numbering numbering_in(const Input& input, Kind kind, std::string_view prefix) {
  const auto has = [&](const auto&... parts) { return has_under(input, sentence(prefix, parts..., ".")); };
  Numbering numbering;
  std::vector<Numbering::Level>& levels = numbering.levels;
  if (kind == Kind::vae) {
    while (levels.empty() || has("encoder.down.", levels.size()) || has("decoder.up.", levels.size()))
      numbering.add_level(0);
    return numbering;
  }
  size_t layers = 0;
  for (size_t block = 1; has("input_blocks.", block); ++block) {
    if (has("input_blocks.", block, ".0.op")) {
      numbering.add_level(std::max<size_t>(std::exchange(layers, 0), 1));
    } else {
      ++layers;
    }
  }
  numbering.add_level(std::max<size_t>(layers, 1));
  for (size_t level = 0; level < levels.size(); ++level)
    levels[level].attends_on_the_way_up = has("output_blocks.", numbering.first_output_block(level), ".1");
  while (has("input_hint_block.", 2 * (numbering.hint_layers + 2))) ++numbering.hint_layers;
  return numbering;
}

// A path in diffusers' spelling, read from its start. Every step ends with a dot.
class Steps {
 public:
  explicit Steps(std::string_view path) : rest_(path) {}

  bool take(std::string_view steps) {
    if (!rest_.starts_with(steps)) return false;
    rest_.remove_prefix(steps.size());
    return true;
  }

  // The number that follows `list`.
  std::optional<size_t> take_item(std::string_view list) {
    if (!take(list)) return std::nullopt;
    size_t number = 0;
    std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    rest_.remove_prefix(std::min(rest_.find('.'), rest_.size() - 1) + 1);
    return number;
  }

  // What is left, with the first of these starts that it has spelt as the second of its pair.
  std::string rest(
      std::initializer_list<std::pair<std::string_view, std::string_view>> spellings = {}) const {
    for (const auto& [from, to] : spellings) {
      if (rest_.starts_with(from)) return sentence(to, rest_.substr(from.size()));
    }
    return std::string(rest_);
  }

 private:
  std::string_view rest_;
};

inline std::string vae_name(const Numbering& numbering, Steps steps) {
  const char* half = steps.take("encoder.") ? "encoder." : steps.take("decoder.") ? "decoder." : "";
  const auto resnet = [&] { return steps.rest({{"conv_shortcut.", "nin_shortcut."}}); };
  if (const auto n = steps.take_item("mid_block.resnets."))
    return sentence(half, "mid.block_", *n + 1, ".", resnet());
  if (steps.take("mid_block.attentions.0.")) {
    return sentence(half, "mid.attn_1.",
                    steps.rest({{"group_norm.", "norm."},
                                {"to_q.", "q."},
                                {"to_k.", "k."},
                                {"to_v.", "v."},
                                {"to_out.0.", "proj_out."},
                                {"query.", "q."},
                                {"key.", "k."},
                                {"value.", "v."},
                                {"proj_attn.", "proj_out."}}));
  }
  std::string level;
  if (const auto down = steps.take_item("down_blocks.")) {
    level = sentence("down.", *down, ".");
  } else if (const auto up = steps.take_item("up_blocks.")) {
    if (*up >= numbering.levels.size()) return "";
    level = sentence("up.", numbering.levels.size() - 1 - *up, ".");
  }
  if (const auto n = steps.take_item("resnets.")) return sentence(half, level, "block.", *n, ".", resnet());
  return sentence(half, level,
                  steps.rest({{"downsamplers.0.", "downsample."},
                              {"upsamplers.0.", "upsample."},
                              {"mid_block.", "mid."},
                              {"conv_norm_out.", "norm_out."}}));
}

inline std::string resnet_name(const Steps& steps) {
  return steps.rest({{"norm1.", "in_layers.0."},
                     {"conv1.", "in_layers.2."},
                     {"time_emb_proj.", "emb_layers.1."},
                     {"norm2.", "out_layers.0."},
                     {"conv2.", "out_layers.3."},
                     {"conv_shortcut.", "skip_connection."}});
}

// `first` is the level's first block in `list`. The level as a whole stands for that block.
inline std::string name_in_level(Steps steps, const char* list, size_t first, size_t layers) {
  if (const auto n = steps.take_item("resnets."))
    return *n < layers ? sentence(list, first + *n, ".0.", resnet_name(steps)) : "";
  if (const auto n = steps.take_item("attentions."))
    return *n < layers ? sentence(list, first + *n, ".1.", steps.rest()) : "";
  return sentence(list, first, ".");
}

inline std::string unet_name(const Numbering& numbering, Steps steps) {
  const size_t levels = numbering.levels.size();
  if (const auto level = steps.take_item("down_blocks.")) {
    if (*level >= levels) return "";
    const size_t first = numbering.first_input_block(*level);
    const size_t layers = numbering.levels[*level].layers;
    if (steps.take("downsamplers.0.conv."))
      return sentence("input_blocks.", first + layers, ".0.op.", steps.rest());
    return name_in_level(steps, "input_blocks.", first, layers);
  }
  if (const auto number = steps.take_item("up_blocks.")) {
    if (*number >= levels) return "";
    const size_t first = numbering.first_output_block(levels - 1 - *number);
    const auto [layers, attends, before] = numbering.levels[levels - 1 - *number];
    if (steps.take("upsamplers.0."))
      return sentence("output_blocks.", first + layers, attends ? ".2." : ".1.", steps.rest());
    return name_in_level(steps, "output_blocks.", first, layers + 1);
  }
  if (const auto n = steps.take_item("mid_block.resnets."))
    return sentence("middle_block.", 2 * *n, ".", resnet_name(steps));
  if (const auto n = steps.take_item("controlnet_down_blocks."))
    return sentence("zero_convs.", *n, ".0.", steps.rest());
  if (const auto n = steps.take_item("controlnet_cond_embedding.blocks."))
    return *n < numbering.hint_layers ? sentence("input_hint_block.", 2 * (*n + 1), ".", steps.rest()) : "";
  if (steps.take("controlnet_cond_embedding.conv_out."))
    return sentence("input_hint_block.", 2 * (numbering.hint_layers + 1), ".", steps.rest());
  return steps.rest({{"conv_in.", "input_blocks.0.0."},
                     {"time_embedding.linear_1.", "time_embed.0."},
                     {"time_embedding.linear_2.", "time_embed.2."},
                     {"time_embedding.", "time_embed."},
                     {"add_embedding.linear_1.", "label_emb.0.0."},
                     {"add_embedding.linear_2.", "label_emb.0.2."},
                     {"add_embedding.", "label_emb.0."},
                     {"mid_block.attentions.0.", "middle_block.1."},
                     {"mid_block.", "middle_block."},
                     {"conv_norm_out.", "out.0."},
                     {"conv_out.", "out.2."},
                     {"controlnet_mid_block.", "middle_block_out.0."},
                     {"controlnet_cond_embedding.conv_in.", "input_hint_block.0."},
                     {"controlnet_cond_embedding.", "input_hint_block."}});
}

// Of a tensor, or of a module with its final dot. Empty for a module that the numbering has no place for.
inline std::string single_file_name(Kind kind, const Numbering& numbering, std::string_view name) {
  return kind == Kind::vae ? vae_name(numbering, Steps(name)) : unet_name(numbering, Steps(name));
}

}  // namespace diffusers
