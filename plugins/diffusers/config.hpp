// The config.json of a UNet, a ControlNet or a VAE, in either framework.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "diffusers/rules.hpp"

namespace diffusers {

inline constexpr int64_t usual_groups = 32;

inline std::string class_name(Kind kind) {
  return kind == Kind::unet  ? "UNet2DConditionModel"
         : kind == Kind::vae ? "AutoencoderKL"
                             : "ControlNetModel";
}

// A released UNet, known by its widths. Its ControlNets have the same heads.
struct Release {
  std::string name;
  Shape widths;
  int64_t context;
  Json heads;
  int64_t sample_size;
};

inline std::optional<Release> find_release(const Shape& widths, const Json& context) {
  const std::vector<Release> releases{
      {"Stable Diffusion 1", {320, 640, 1280, 1280}, 768, 8, 64},
      {"Stable Diffusion 2 at 512 pixels", {320, 640, 1280, 1280}, 1024, Shape{5, 10, 20, 20}, 64},
      {"SDXL", {320, 640, 1280}, 2048, Shape{5, 10, 20}, 128},
      {"SDXL's refiner", {384, 768, 1536, 1536}, 1280, Shape{6, 12, 24, 24}, 128},
  };
  for (const Release& release : releases) {
    if (release.widths == widths && context == release.context) return release;
  }
  return std::nullopt;
}

// A value for each level may be given once for all. Null where a list is too short.
inline Json at_level(const Json& value, size_t level) {
  if (!value.is_array()) return value;
  return level < value.size() ? value[level] : Json();
}

template <class Item>
Json collapsed(const std::vector<Item>& items) {
  const bool differ = std::adjacent_find(items.begin(), items.end(), std::not_equal_to<>()) != items.end();
  return differ ? Json(items) : Json(items.front());
}

inline bool divides(const Json& count, int64_t size) {
  return count.is_number_integer() && count > 0 && size % count.get<int64_t>() == 0;
}

class Configuration {
 public:
  Configuration(const Input& input, Kind kind, const Outline& outline, const Model& model)
      : input_(input),
        kind_(kind),
        outline_(outline),
        model_(model),
        to_flax_(input.target() == "flax"),
        widths_(level_widths()),
        beside_(own_configuration()),
        config_(input, inherited()) {
    config_.derive("_class_name", (to_flax_ ? "Flax" : "") + class_name(kind));
    config_.derive("block_out_channels", widths_);
    config_.derive("in_channels", model.size(in_channels));
    if (kind != Kind::controlnet) config_.derive("out_channels", model.size(out_channels));
    derive_per_level("layers_per_block", 1, [&](size_t level) { return Json(outline.levels[level].layers); });
    choose_groups();
    if (kind == Kind::vae) {
      configure_vae();
    } else {
      configure_encoder();
      kind == Kind::unet ? configure_unet() : configure_controlnet();
    }
  }

  const Config& config() const { return config_; }
  const Shape& widths() const { return widths_; }

  // Whether a config.json of this class was passed over, for being about another model.
  bool ignores_the_inputs() const {
    return beside_.is_null() && is_of_this_class(input_.config("config.json"));
  }

 private:
  size_t level_count() const { return outline_.levels.size(); }

  Shape level_widths() const {
    Shape out;
    for (size_t level = 0; level < level_count(); ++level) out.push_back(model_.size(width(level)));
    return out;
  }

  bool is_of_this_class(const Json& config) const {
    const Json& name = member(config, "_class_name");
    if (name.is_null()) return config.is_object() && !config.contains("model_type");
    return name == class_name(kind_) || name == "Flax" + class_name(kind_);
  }

  // Stable Diffusion 1 and 2 differ in their heads, and of all their widths only in the context's.
  bool has_these_widths(const Json& config) const {
    const Json& widths = member(config, "block_out_channels");
    const Json& context = member(config, "cross_attention_dim");
    for (size_t level = 0; level < level_count() && !context.is_null(); ++level) {
      if (has_attention(level) && at_level(context, level) != model_.size(context_width(level))) return false;
    }
    return widths.is_null() || widths == Json(widths_);
  }

  Json own_configuration() const {
    const Json& config = input_.config("config.json");
    return is_of_this_class(config) && has_these_widths(config) ? config : Json();
  }

  Json inherited() const {
    Json values = beside_;
    if (values.is_null()) return values;
    // A key in `_use_default_values` would be ignored, whatever we gave it.
    for (const char* key :
         {"_class_name", "_use_default_values", "attention_head_dim", "num_attention_heads"})
      values.erase(key);
    if (!to_flax_) {
      for (const char* key : {"use_memory_efficient_attention", "split_head_dim"}) values.erase(key);
    }
    return values;
  }

  // `value_at` gives null for a level where any value would do. The input's own spelling is kept if it fits.
  void derive_per_level(const std::string& key, const Json& otherwise,
                        const std::function<Json(size_t)>& value_at) {
    const Json old = member(config_.values(), key);
    bool old_fits = !old.is_null() && (!old.is_array() || old.size() == level_count());
    std::vector<Json> values;
    std::vector<Json> known;
    for (size_t level = 0; level < level_count(); ++level) {
      const Json value = value_at(level);
      values.push_back(value.is_null() ? otherwise : value);
      if (value.is_null()) continue;
      known.push_back(value);
      old_fits = old_fits && at_level(old, level) == value;
    }
    const Json common = known.empty() ? otherwise : collapsed(known);
    config_.derive(key, old_fits ? old : common.is_array() ? Json(values) : common);
  }

  // For a key that Flax lacks, and would warn of.
  void derive_if_unusual(const std::string& key, const Json& value, const Json& usual) {
    if (value != usual || !member(beside_, key).is_null()) config_.derive(key, value);
  }

  // Where the input's configuration leaves a key out, the class's default is known to hold.
  void choose_default(const std::string& key, const Json& value) {
    config_.choose(
        key,
        {.given = beside_.is_null() ? Json() : value, .assumed = value, .reason = "as in every release"});
  }

  void choose_groups() {
    if (to_flax_ && kind_ != Kind::vae) return;
    const auto fits = [&](const Json& groups) {
      return std::all_of(widths_.begin(), widths_.end(), [&](int64_t size) { return divides(groups, size); });
    };
    const std::string key = "norm_num_groups";
    const std::string need = sentence("the tensors cannot tell it, only that it divides each of ", widths_);
    if (fits(usual_groups)) {
      choose_default(key, usual_groups);
    } else {
      config_.choose(key, {.reason = need});
    }
    if (!fits(member(config_.values(), key))) config_.need(key, need);
  }

  void configure_vae() {
    config_.derive("down_block_types", std::vector<std::string>(level_count(), "DownEncoderBlock2D"));
    config_.derive("up_block_types", std::vector<std::string>(level_count(), "UpDecoderBlock2D"));
    config_.derive("latent_channels", model_.size(latent_channels));
    choose_default("act_fn", "silu");
    config_.assume("scaling_factor", 0.18215,
                   "as in Stable Diffusion 1 and 2; SDXL's VAE has the same shapes and 0.13025");
    config_.assume("sample_size", 512, "as in Stable Diffusion 1; it sets only the size of tiles");
  }

  bool has_block_attention(size_t level) const {
    return !outline_.levels[level].down_depths.empty() || !outline_.levels[level].up_depths.empty();
  }

  size_t middle_depth(size_t level) const { return level + 1 == level_count() ? outline_.middle_depth : 0; }
  bool has_attention(size_t level) const { return has_block_attention(level) || middle_depth(level) > 0; }

  // One depth for each level where that is enough; otherwise one for each attention, down and up.
  void derive_depths() {
    std::vector<Json> shared;
    std::vector<Json> down;
    std::vector<Json> up;
    for (size_t level = 0; level < level_count(); ++level) {
      const Level& shape = outline_.levels[level];
      std::vector<size_t> all = shape.down_depths;
      all.insert(all.end(), shape.up_depths.begin(), shape.up_depths.end());
      if (middle_depth(level) > 0) all.push_back(middle_depth(level));
      shared.push_back(all.empty() ? Json() : collapsed(all));
      down.push_back(shape.down_depths.empty() ? Json(std::max<size_t>(middle_depth(level), 1))
                                               : collapsed(shape.down_depths));
      up.push_back(shape.up_depths.empty() ? Json(1) : collapsed(shape.up_depths));
    }
    std::reverse(up.begin(), up.end());
    if (std::none_of(shared.begin(), shared.end(), [](const Json& depth) { return depth.is_array(); })) {
      derive_per_level("transformer_layers_per_block", 1, [&](size_t level) { return shared[level]; });
      return;
    }
    config_.derive("transformer_layers_per_block", down);
    if (kind_ == Kind::unet) config_.derive("reverse_transformer_layers_per_block", up);
  }

  void derive_attention() {
    derive_depths();
    config_.derive("use_linear_projection", outline_.has_linear_projection.value_or(false));
    derive_per_level("cross_attention_dim", 1, [&](size_t level) {
      return has_attention(level) ? Json(model_.size(context_width(level))) : Json();
    });
    derive_per_level("only_cross_attention", false, [&](size_t level) {
      if (!has_block_attention(level) || model_.size(context_width(level)) == widths_[level]) return Json();
      return Json(model_.size(first_attention_inputs(level)) != widths_[level]);
    });
  }

  // Despite its name, `attention_head_dim` is the number of heads, unless `num_attention_heads` is given.
  void choose_heads() {
    const std::string key = "attention_head_dim";
    const std::string need =
        sentence("the tensors cannot tell the number of heads, which diffusers calls ", key,
                 ": give one that divides each width of ", widths_, ", or a list like [5,10,20]");
    Choice choice{.setting = "heads", .given = member(beside_, "num_attention_heads"), .reason = need};
    if (choice.given.is_null()) choice.given = member(beside_, key);
    // A number may replace a list, and the reverse, so the release's value must not serve as an example.
    if (release_ && !input_.setting<std::string>(key) && !input_.setting<std::string>("heads")) {
      choice.assumed = release_->heads;
      choice.reason = "as in " + release_->name;
    }
    const Json heads = config_.choose(key, choice);
    bool fits = !heads.is_array() || heads.size() == level_count();
    for (size_t level = 0; level < level_count(); ++level) {
      fits = fits && divides(at_level(heads, level), has_attention(level) ? widths_[level] : 0);
    }
    if (!fits) config_.need("heads", need);
  }

  void configure_encoder() {
    std::vector<std::string> types;
    types.reserve(level_count());
    for (const Level& level : outline_.levels) {
      types.emplace_back(level.down_depths.empty() ? "DownBlock2D" : "CrossAttnDownBlock2D");
    }
    config_.derive("down_block_types", types);
    derive_attention();
    release_ = find_release(widths_, member(config_.values(), "cross_attention_dim"));
    choose_heads();
    choose_default("flip_sin_to_cos", true);
    choose_default("freq_shift", 0);
    if (to_flax_) return;
    choose_default("act_fn", "silu");
    choose_default("norm_eps", 1e-5);
  }

  void configure_unet() {
    std::vector<std::string> types;
    types.reserve(level_count());
    for (auto level = outline_.levels.rbegin(); level != outline_.levels.rend(); ++level) {
      types.emplace_back(level->up_depths.empty() ? "UpBlock2D" : "CrossAttnUpBlock2D");
    }
    config_.derive("up_block_types", types);
    config_.derive("mid_block_type", outline_.middle_depth > 0 ? Json("UNetMidBlock2DCrossAttn") : Json());
    derive_if_unusual("time_embedding_dim", model_.size(time_width), model_.size(4 * width(0)));
    derive_if_unusual("conv_in_kernel", model_.size(in_kernel), 3);
    derive_if_unusual("conv_out_kernel", model_.size(out_kernel), 3);
    const std::string effect = "; it sets only a pipeline's default image size";
    if (release_) {
      config_.assume("sample_size", release_->sample_size, "as in " + release_->name + effect);
    } else {
      config_.assume("sample_size", 64, "as in Stable Diffusion 1" + effect);
    }

    if (!outline_.has_added_embedding) return;
    config_.derive("addition_embed_type", "text_time");
    config_.derive("projection_class_embeddings_input_dim", model_.size(added_inputs));
    const std::string key = "addition_time_embed_dim";
    const std::string need = "the tensors cannot tell how many of add_embedding's inputs each time id takes";
    const Json size =
        release_ ? config_.assume(key, 256, "as in SDXL") : config_.choose(key, {.reason = need});
    if (!size.is_number_integer() || size < 1) config_.need(key, need);
  }

  void configure_controlnet() {
    Shape steps;
    for (size_t step = 0; step <= outline_.conditioning_steps; ++step)
      steps.push_back(model_.size(conditioning_width(step)));
    config_.derive("conditioning_embedding_out_channels", steps);
    derive_if_unusual("conditioning_channels", model_.size(conditioning_channels), 3);
    choose_default("controlnet_conditioning_channel_order", "rgb");
    if (!to_flax_) choose_default("global_pool_conditions", false);
  }

  const Input& input_;
  Kind kind_;
  const Outline& outline_;
  const Model& model_;
  bool to_flax_;
  Shape widths_;
  Json beside_;  // the input's own configuration, or null
  Config config_;
  std::optional<Release> release_;
};

}  // namespace diffusers
