// The config.json of a UNet, a ControlNet or a VAE, in either framework.
// A row's keys are PyTorch's, Flax's and, if it fixes the value, a single file's.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "diffusers/columns.hpp"

namespace diffusers {

inline constexpr int64_t usual_groups = 32;
inline constexpr const char* as_released = "as in every release";

// A released UNet, known by its widths. Its ControlNets have the same heads.
struct Release {
  std::string name;
  Shape widths;
  int64_t context;
  Json heads;
  Json sample_size;  // null where releases differ
};

inline std::optional<Release> find_release(const Shape& widths, const Json& context) {
  const std::vector<Release> releases{
      {"Stable Diffusion 1", {320, 640, 1280, 1280}, 768, 8, 64},
      {"Stable Diffusion 2", {320, 640, 1280, 1280}, 1024, Shape{5, 10, 20, 20}, nullptr},
      {"SDXL", {320, 640, 1280}, 2048, Shape{5, 10, 20}, 128},
      {"SDXL's refiner", {384, 768, 1536, 1536}, 1280, Shape{6, 12, 24, 24}, 128},
  };
  for (const Release& release : releases) {
    if (release.widths == widths && context == release.context) return release;
  }
  return std::nullopt;
}

// Null where a list is too short.
inline Json at_level(const Json& value, size_t level) {
  if (!value.is_array()) return value;
  return level < value.size() ? value[level] : Json();
}

inline Shape level_widths(const Outline& outline, const Model& model) {
  Shape widths;
  for (size_t level = 0; level < outline.levels.size(); ++level) widths.push_back(model.size(width(level)));
  return widths;
}

// How many rows there are follows the model, as its rules do.
class Configuration {
 public:
  Configuration(const Input& input, Kind kind, const Outline& outline, const Model& model)
      : input_(input),
        kind_(kind),
        outline_(outline),
        model_(model),
        widths_(level_widths(outline, model)),
        table_{.columns = columns_of(kind, involves_flax(input)), .tidy = tidy} {
    derive("block_out_channels", widths_);
    derive("in_channels", model.size(in_channels));
    if (kind != Kind::controlnet) derive("out_channels", model.size(out_channels));
    derive_per_level("layers_per_block", 1, [&](size_t level) { return Json(outline.levels[level].layers); });
    add({.keys = {{"act_fn", "silu"}, fixed("silu"), fixed("silu")},
         .assumed = "silu",
         .reason = as_released});
    const ConfigKey groups("norm_num_groups", usual_groups);
    add({.keys = {groups, kind == Kind::vae ? groups : fixed(usual_groups)},
         .divides = std::reduce(widths_.begin(), widths_.end(), int64_t{0}, std::gcd<int64_t, int64_t>),
         .assumed = usual_groups,
         .reason = as_released});
    if (kind == Kind::vae) {
      add_vae();
    } else {
      add_encoder();
      kind == Kind::unet ? add_unet() : add_controlnet();
      if (outline.has_added_embedding) add_added_embedding();
    }
  }

  Config config() const {
    Config config = configure(table_, input_, model_);
    // A key in `_use_default_values` would be ignored, whatever we gave it.
    config.remove("_use_default_values");
    if (kind_ == Kind::vae) return config;
    settle_heads(config);
    // PyTorch's class takes any size by default, but Flax's needs one to load.
    if (const Json& values = config.values(); kind_ == Kind::unet && input_.target() == "flax" &&
                                              values.contains("sample_size") &&
                                              values["sample_size"].is_null()) {
      config.remove("sample_size");
      config.assume("sample_size", 64, "Flax needs one to load, and it changes no result");
    }
    if (outline_.middle_depth == 0) {
      expect_absent("mid_block_type", "mid_block");
      config.put("mid_block_type", nullptr);
    }
    if (!outline_.has_added_embedding) expect_absent("addition_embed_type", "add_embedding");
    if (kind_ == Kind::controlnet && input_.target() == "flax" && may_pool() &&
        own("global_pool_conditions").is_null())
      config.need("global_pool_conditions", pooling_reason);
    return config;
  }

  // Whatever loads a single file knows a release by its widths, and takes the rest from that.
  std::vector<std::string> differences_from_release() const {
    if (!release_) return {};
    const Json released = {{"attention_head_dim", release_->heads},
                           {"norm_num_groups", usual_groups},
                           {"addition_time_embed_dim", 256},
                           {"global_pool_conditions", false}};
    std::vector<std::string> differences;
    for (const auto& [key, value] : released.items()) {
      if (const Json stated = collapsed(own(key.c_str())); contradicts(stated, value)) {
        differences.push_back(sentence(key, " is ", stated.dump(),
                                       ", but a single file of these shapes is loaded as ", release_->name,
                                       ", with ", value.dump()));
      }
    }
    return differences;
  }

 private:
  static constexpr const char* pooling_reason =
      "true for the shuffle ControlNet, and false for the others of these shapes";

  void add(ConfigRow row) {
    row.keys.resize(table_.columns.size());
    table_.rows.push_back(std::move(row));
  }

  bool is_from_single_file() const { return input_.source() == single_file; }

  void derive(const char* key, const Json& value) { add({.keys = {key, key}, .value = value}); }

  // Where the input's configuration leaves the key out, the class's default is known to hold.
  void choose_default(const char* key, const Json& value) {
    add({.keys = {{key, value}, {key, value}, fixed(value)}, .assumed = value, .reason = as_released});
  }

  Json own(const char* key) const {
    return stated({.columns = table_.columns, .rows = {{.keys = {key, key, ""}}}, .tidy = tidy}, input_, key);
  }

  void expect_absent(const char* key, const char* module) const {
    if (const Json value = own(key); !value.is_null())
      refuse("the configuration has ", key, " = ", value.dump(), ", but there are no tensors of ", module);
  }

  size_t level_count() const { return outline_.levels.size(); }

  // `value_at` gives null for a level where any value would do. The input's own spelling is kept if it fits.
  Json derive_per_level(const char* key, const Json& otherwise, const std::function<Json(size_t)>& value_at) {
    const Json old = own(key);
    bool old_fits = !old.is_null() && (!old.is_array() || old.size() == level_count());
    Json values = Json::array();
    Json known = Json::array();
    for (size_t level = 0; level < level_count(); ++level) {
      const Json value = value_at(level);
      values.push_back(value.is_null() ? otherwise : value);
      if (value.is_null()) continue;
      known.push_back(value);
      old_fits = old_fits && at_level(old, level) == value;
    }
    const Json common = known.empty() ? otherwise : collapsed(known);
    derive(key, old_fits && old != common ? old : common.is_array() ? values : common);
    return common;
  }

  // For a key that Flax lacks, and would warn of.
  void derive_if_unusual(const char* key, const Json& value, const Json& usual) {
    if (value != usual || !own(key).is_null()) derive(key, value);
  }

  void add_vae() {
    derive("down_block_types", std::vector<std::string>(level_count(), "DownEncoderBlock2D"));
    derive("up_block_types", std::vector<std::string>(level_count(), "UpDecoderBlock2D"));
    derive("latent_channels", model_.size(latent_channels));
    const bool is_wide = model_.size(latent_channels) == 16;
    const ConfigKey scaling("scaling_factor", 0.18215);
    add({.keys = {scaling, scaling},
         .reason = is_wide
                       ? "1.5305 in SD3; 0.3611 in Flux.1, which has the same shapes"
                       : "0.18215 in Stable Diffusion 1 and 2; 0.13025 in SDXL, which has the same shapes"});
    if (!involves_flax(input_)) {
      derive_if_unusual("use_quant_conv", outline_.has_quant_conv, true);
      derive_if_unusual("use_post_quant_conv", outline_.has_post_quant_conv, true);
      if (!own("shift_factor").is_null() || (is_wide && own("_class_name").is_null()))
        add({.keys = {"shift_factor", "shift_factor"}, .reason = "0.0609 in SD3; 0.1159 in Flux.1"});
    }
    const bool is_xl = !is_from_single_file() && own("scaling_factor") == 0.13025;
    add({.keys = {"sample_size", "sample_size"},
         .assumed = is_xl ? 1024 : 512,
         .reason =
             sentence("as in ", is_xl ? "SDXL" : "Stable Diffusion 1", "; only enable_tiling() reads it")});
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
    // The class takes many spellings of one such model, so the input's is trusted.
    const auto spelt = [&](const char* key, const Json& value) {
      derive(key, own(key).is_null() ? value : own(key));
    };
    spelt("transformer_layers_per_block", down);
    if (kind_ == Kind::unet) spelt("reverse_transformer_layers_per_block", up);
  }

  std::string heads_reason() const {
    return sentence(
        "the number of heads, which diffusers calls attention_head_dim: one that divides each width of ",
        widths_, ", such as 8, or a list like [5,10,20]");
  }

  void settle_heads(Config& config) const {
    Json heads = stated(table_, input_, "heads");
    if (heads.is_null()) heads = member(config.values(), "attention_head_dim");
    bool fits = !heads.is_array() || heads.size() == level_count();
    Json whole = Json::array();
    for (size_t level = 0; fits && level < level_count(); ++level) {
      const Json count = at_level(heads, level);
      const auto size = static_cast<double>(widths_[level]);
      fits = count.is_number() && count >= 1 && count <= size && std::fmod(count.get<double>(), 1) == 0 &&
             (!has_attention(level) || std::fmod(size, count.get<double>()) == 0);
      if (fits) whole.push_back(count.get<int64_t>());
    }
    config.remove("num_attention_heads");
    if (fits) {
      config.put("attention_head_dim", heads.is_array() ? whole : whole.front());
    } else {
      config.need("heads", heads_reason());
    }
  }

  void add_encoder() {
    Json types;
    for (const Level& level : outline_.levels)
      types.push_back(level.down_depths.empty() ? "DownBlock2D" : "CrossAttnDownBlock2D");
    derive("down_block_types", types);
    derive_depths();
    if (outline_.has_linear_projection) derive("use_linear_projection", *outline_.has_linear_projection);
    const Json context = derive_per_level("cross_attention_dim", 1, [&](size_t level) {
      return has_attention(level) ? Json(model_.size(context_width(level))) : Json();
    });
    derive_per_level("only_cross_attention", false, [&](size_t level) {
      if (!has_block_attention(level) || model_.size(context_width(level)) == widths_[level]) return Json();
      return Json(model_.size(first_attention_inputs(level)) != widths_[level]);
    });
    release_ = find_release(widths_, context);
    add({.keys = {"attention_head_dim", "attention_head_dim"},
         .setting = "heads",
         .assumed = release_ ? release_->heads : Json(),
         .reason = release_ ? "as in " + release_->name : heads_reason()});
    choose_default("flip_sin_to_cos", true);
    choose_default("freq_shift", 0);
    add({.keys = {{"norm_eps", 1e-5}, fixed(1e-5), fixed(1e-5)}, .assumed = 1e-5, .reason = as_released});
  }

  void add_unet() {
    Json types;
    for (auto level = outline_.levels.rbegin(); level != outline_.levels.rend(); ++level)
      types.push_back(level->up_depths.empty() ? "UpBlock2D" : "CrossAttnUpBlock2D");
    derive("up_block_types", types);
    if (outline_.middle_depth > 0) derive("mid_block_type", "UNetMidBlock2DCrossAttn");
    derive_if_unusual("time_embedding_dim", model_.size(time_width), model_.size(4 * width(0)));
    derive_if_unusual("conv_in_kernel", model_.size(in_kernel), 3);
    derive_if_unusual("conv_out_kernel", model_.size(out_kernel), 3);
    const Json size = is_from_single_file() ? Json(usual_sample_size())
                      : release_            ? release_->sample_size
                                            : Json(64);
    add({.keys = {"sample_size", "sample_size"},
         .assumed = size,
         .reason = size.is_null()
                       ? "64 for Stable Diffusion 2 at 512 pixels, and 96 at 768"
                       : "usual for this kind of model; it is only a pipeline's default image size"});
  }

  int64_t usual_sample_size() const {
    if (outline_.has_added_embedding) return 128;
    const bool is_sd2 = outline_.has_linear_projection.value_or(false);
    return is_sd2 && input_.setting<std::string>("prediction_type") == "v_prediction" ? 96 : 64;
  }

  void add_added_embedding() {
    derive("addition_embed_type", "text_time");
    derive("projection_class_embeddings_input_dim", model_.size(added_inputs));
    add({.keys = {"addition_time_embed_dim", "addition_time_embed_dim"},
         .is_count = true,
         .assumed = release_ ? Json(256) : Json(),
         .reason =
             release_ ? "as in SDXL" : "how many of add_embedding's inputs each time id takes: 256 in SDXL"});
  }

  // Whether nothing rules out the one release that pools its outputs. Flax never does.
  bool may_pool() const {
    return release_ && release_->context == 768 && input_.source() != "flax" && own("_class_name").is_null();
  }

  void add_controlnet() {
    Shape steps;
    for (size_t step = 0; step <= outline_.conditioning_steps; ++step)
      steps.push_back(model_.size(conditioning_width(step)));
    derive("conditioning_embedding_out_channels", steps);
    derive_if_unusual("conditioning_channels", model_.size(conditioning_channels), 3);
    derive_if_unusual("mid_block_type", "UNetMidBlock2DCrossAttn", "UNetMidBlock2DCrossAttn");
    choose_default("controlnet_conditioning_channel_order", "rgb");
    add({.keys = {{"global_pool_conditions", false}, fixed(false)},
         .assumed = may_pool() && !is_from_single_file() ? Json() : Json(false),
         .reason = may_pool() ? pooling_reason : "as in every release of these shapes"});
  }

  const Input& input_;
  Kind kind_;
  const Outline& outline_;
  const Model& model_;
  Shape widths_;
  ConfigTable table_;
  std::optional<Release> release_;
};

}  // namespace diffusers
