// Shapes that PyTorch's classes can have and Flax's cannot.
#pragma once

#include <algorithm>
#include <string>

#include "diffusers/config.hpp"

namespace diffusers {

// Flax leaves out the transformer blocks that it does not build, and runs without them.
inline bool has_blocks_that_flax_skips(Kind kind, const Outline& outline) {
  for (const Level& level : outline.levels) {
    std::vector<size_t> depths = level.down_depths;
    depths.insert(depths.end(), level.up_depths.begin(), level.up_depths.end());
    if (&level == &outline.levels.back() && outline.middle_depth > 0) depths.push_back(outline.middle_depth);
    if (depths.empty()) continue;
    const size_t built = kind == Kind::controlnet ? 1 : depths.front();
    if (std::ranges::any_of(depths, [&](size_t depth) { return depth != built; })) return true;
  }
  return false;
}

inline void check_against_flax(Kind kind, const Outline& outline, const Model& model, Plan& plan) {
  const std::string flax_class = "Flax" + class_name(kind);
  const Json& config = plan.config->values();
  if (has_blocks_that_flax_skips(kind, outline)) {
    plan.inexact.push_back(
        sentence("transformer_layers_per_block is ", member(config, "transformer_layers_per_block").dump(),
                 ", but ", flax_class,
                 kind == Kind::controlnet ? " builds one block in each attention"
                                          : " builds one depth for each level, down and up"));
  }

  // With any of the rest, it raises an error.
  for (const char* key : {"layers_per_block", "cross_attention_dim", "sample_size"}) {
    if (member(config, key).is_array())
      plan.notes.push_back(sentence(flax_class, " cannot take a list for ", key));
  }
  if (kind == Kind::vae) return;
  const Shape widths = level_widths(outline, model);
  const Json fixed_sizes = {{"time_embedding_dim", model.size(4 * width(0))},
                            {"conv_in_kernel", 3},
                            {"conv_out_kernel", 3},
                            {"conditioning_channels", 3}};
  for (const auto& [key, size] : fixed_sizes.items()) {
    if (!contradicts(member(config, key), size)) continue;
    plan.notes.push_back(sentence(flax_class, " fixes ", key, " at ", size.dump(), ", and will not run with ",
                                  member(config, key).dump()));
  }
  if (std::ranges::any_of(widths, [](int64_t size) { return size % usual_groups != 0; }))
    plan.notes.push_back(sentence(flax_class, " fixes ", usual_groups,
                                  " norm groups, which do not divide the widths ", widths));
}

}  // namespace diffusers
