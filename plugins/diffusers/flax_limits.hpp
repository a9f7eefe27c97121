// What a configuration can say in PyTorch and not in Flax. The weights convert all the same, so the user is
// told.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "diffusers/config.hpp"

namespace diffusers {

// Keys that the Flax class ignores, with the value that it acts on.
inline std::vector<std::pair<const char*, Json>> fixed_in_flax(Kind kind, const Shape& widths) {
  if (kind == Kind::vae) {
    return {
        {"act_fn", "silu"}, {"shift_factor", nullptr}, {"latents_mean", nullptr}, {"latents_std", nullptr}};
  }
  std::vector<std::pair<const char*, Json>> fixed{
      {"act_fn", "silu"},
      {"norm_num_groups", usual_groups},
      {"norm_eps", 1e-5},
      {"downsample_padding", 1},
      {"mid_block_scale_factor", 1},
      {"center_input_sample", false},
      {"time_embedding_dim", 4.0 * static_cast<double>(widths.front())},
      {"time_embedding_act_fn", nullptr},
      {"timestep_post_act", nullptr},
      {"conv_in_kernel", 3},
      {"conv_out_kernel", 3},
      {"reverse_transformer_layers_per_block", nullptr},
      {"conditioning_channels", 3},
      {"global_pool_conditions", false},
  };
  if (kind == Kind::controlnet) fixed.emplace_back("transformer_layers_per_block", 1);
  return fixed;
}

inline std::vector<std::string> flax_limit_notes(Kind kind, const Json& config, const Shape& widths) {
  const std::string flax_class = "Flax" + class_name(kind);
  std::vector<std::string> notes;
  for (const auto& [key, fixed] : fixed_in_flax(kind, widths)) {
    const Json& value = member(config, key);
    if (value.is_null() || value == fixed || value == Json(std::vector<Json>(widths.size(), fixed))) continue;
    notes.push_back(sentence(flax_class, " acts as if ", key, " were ", fixed.dump(),
                             ", but this model's is ", value.dump(), ": the two frameworks will not agree"));
  }
  for (const char* key : {"layers_per_block", "cross_attention_dim", "sample_size"}) {
    if (member(config, key).is_array())
      notes.push_back(sentence(flax_class, " cannot take a list for ", key));
  }
  const bool has_odd_width =
      std::any_of(widths.begin(), widths.end(), [](int64_t size) { return size % usual_groups != 0; });
  if (kind != Kind::vae && has_odd_width && !config.contains("norm_num_groups")) {
    notes.push_back(sentence(flax_class, " fixes ", usual_groups,
                             " norm groups, which do not divide the widths ", widths));
  }
  return notes;
}

}  // namespace diffusers
