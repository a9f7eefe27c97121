// The three models' modules, with PyTorch as the hub. How many there are of each follows the input, so a
// table is made for one checkpoint.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "diffusers/names.hpp"

namespace diffusers {

// One resolution of a model. Each list has the number of transformer blocks in each attention.
struct Level {
  size_t layers = 1;
  std::vector<size_t> down_depths{};
  std::vector<size_t> up_depths{};
};

// What the names tell.
struct Outline {
  std::vector<Level> levels;
  size_t middle_depth = 0;  // 0 for a UNet without a middle block
  size_t conditioning_steps = 0;
  bool has_added_embedding = false;
  bool has_quant_conv = true;
  bool has_post_quant_conv = true;
  std::optional<bool> has_linear_projection;  // none without attention
  std::vector<std::string> resnets;
};

inline Dim width(size_t level) { return Dim(sentence("width_", level)); }
inline Dim context_width(size_t level) { return Dim(sentence("context_", level)); }
// The level's width, unless both of its attentions look at the context.
inline Dim first_attention_inputs(size_t level) { return Dim(sentence("attn1_inputs_", level)); }
inline Dim conditioning_width(size_t step) { return Dim(sentence("conditioning_", step)); }

inline const Dim in_channels("in_channels");
inline const Dim out_channels("out_channels");
inline const Dim conditioning_channels("conditioning_channels");
inline const Dim latent_channels("latent_channels");
inline const Dim time_width("time_width");
inline const Dim added_inputs("added_inputs");
inline const Dim in_kernel("in_kernel");
inline const Dim out_kernel("out_kernel");

class Table {
 public:
  // A model that is to fit Flax's classes can have only the modules that those have.
  Table(Modules modules, Kind kind, bool fits_flax)
      : modules_(std::move(modules)), kind_(kind), fits_flax_(fits_flax) {
    switch (kind) {
      case Kind::unet: unet(); break;
      case Kind::controlnet: controlnet(); break;
      case Kind::vae: vae(); break;
    }
  }

  Rules flax_rules() const {
    const Rules rules;
    for (const Parameter& each : parameters_) {
      Rule rule = rules.rename(each.torch, each.flax, each.shape);
      if (each.flax.ends_with("/kernel")) rule.permute(kernel_axes(each.shape.axes().size()));
    }
    return rules;
  }

  // Without a prefix.
  Rules single_file_rules() const {
    Numbering numbering{.hint_layers = 2 * outline_.conditioning_steps};
    for (const Level& level : outline_.levels) numbering.add_level(level.layers, !level.up_depths.empty());
    const Rules rules;
    for (const Parameter& each : parameters_) {
      const std::string name = single_file_name(kind_, numbering, each.torch);
      const std::vector<Dim>& axes = each.shape.axes();
      Rule rule = rules.rename(each.torch, name, each.shape);
      // The VAE's attention is 1x1 convolutions there, though some scripts have left it linear.
      if (kind_ == Kind::vae && axes.size() == 2 && !modules_.is_matrix(modules_.prefix() + name))
        rule.reshape({axes[0], axes[1], 1, 1});
    }
    return rules;
  }

  const Outline& outline() const { return outline_; }

 private:
  struct Parameter {
    std::string torch;
    std::string flax;
    Dims shape;
  };

  // A few names can imply a huge model, so the table stops growing once it has far outrun the input.
  void add(const std::string& torch, const std::string& flax, const Dims& shape) {
    constexpr size_t most_missing = 1000;
    const std::string own = modules_.own_name(torch, flax);
    if (!modules_.contains(own)) missing_.push_back(own.empty() ? torch : own);
    if (missing_.size() > most_missing) {
      refuse(quote(missing_.front()), " and at least ", most_missing, " more tensors are missing");
    }
    parameters_.push_back({torch, flax, shape});
  }

  void kernel(const std::string& torch, const std::string& flax, const Dims& shape) {
    add(torch + ".weight", flax_path(flax) + "/kernel", shape);
  }

  void bias(const std::string& torch, const std::string& flax, const Dim& size) {
    add(torch + ".bias", flax_path(flax) + "/bias", {size});
  }

  void layer(const std::string& path, const Dims& shape) {
    kernel(path, path, shape);
    bias(path, path, shape.axes().front());
  }

  void norm(const std::string& path, const Dim& size) {
    add(path + ".weight", flax_path(path) + "/scale", {size});
    bias(path, path, size);
  }

  void resnet(const std::string& path, const Dim& in, const Dim& out) {
    layer(path + ".conv1", {out, in, 3, 3});
    layer(path + ".conv2", {out, out, 3, 3});
    norm(path + ".norm1", in);
    norm(path + ".norm2", out);
    if (kind_ != Kind::vae) layer(path + ".time_emb_proj", {out, time_width});
    if (modules_.has(path + ".conv_shortcut")) layer(path + ".conv_shortcut", {out, in, 1, 1});
    outline_.resnets.push_back(path);
  }

  void attention(const std::string& path, const Dim& size, const Dim& inputs) {
    kernel(path + ".to_q", path + ".to_q", {size, size});
    kernel(path + ".to_k", path + ".to_k", {size, inputs});
    kernel(path + ".to_v", path + ".to_v", {size, inputs});
    layer(path + ".to_out.0", {size, size});
  }

  size_t depth_of(const std::string& transformer) const {
    return std::max<size_t>(modules_.length(transformer + ".transformer_blocks"), 1);
  }

  void transformer(const std::string& path, size_t level, size_t depth, const Dim& first_inputs) {
    const Dim size = width(level);
    const bool is_linear = outline_.has_linear_projection.value_or(modules_.is_linear(path + ".proj_in"));
    outline_.has_linear_projection = is_linear;
    const Dims projection = is_linear ? Dims{size, size} : Dims{size, size, 1, 1};
    norm(path + ".norm", size);
    layer(path + ".proj_in", projection);
    layer(path + ".proj_out", projection);
    for (size_t n = 0; n < depth; ++n) {
      const std::string block = sentence(path, ".transformer_blocks.", n);
      for (const char* name : {".norm1", ".norm2", ".norm3"}) norm(block + name, size);
      attention(block + ".attn1", size, first_inputs);
      attention(block + ".attn2", size, context_width(level));
      layer(block + ".ff.net.0.proj", {8 * size, size});
      layer(block + ".ff.net.2", {size, 4 * size});
    }
  }

  // A block has one attention for each resnet, or none. Gives their depths.
  std::vector<size_t> attentions(const std::string& block, size_t level, size_t layers) {
    std::vector<size_t> depths;
    if (modules_.length(block + ".attentions") == 0) return depths;
    for (size_t n = 0; n < layers; ++n) {
      const std::string path = sentence(block, ".attentions.", n);
      depths.push_back(depth_of(path));
      transformer(path, level, depths.back(), first_attention_inputs(level));
    }
    return depths;
  }

  // Each count is the largest that any part implies, so that what is absent is refused as missing.
  void count_levels(const std::string& down, const std::string& up) {
    const size_t count = std::max({modules_.length(down), modules_.length(up), size_t{1}});
    for (size_t level = 0; level < count; ++level) {
      const std::string block = sentence(down, ".", level);
      const size_t layers_up = modules_.length(sentence(up, ".", count - 1 - level, ".resnets"));
      outline_.levels.push_back(
          {std::max({modules_.length(block + ".resnets"), modules_.length(block + ".attentions"),
                     std::max<size_t>(layers_up, 2) - 1})});
    }
  }

  size_t last_level() const { return outline_.levels.size() - 1; }

  // Gives the width of each output that the way up takes.
  std::vector<Dim> way_down(const std::string& blocks) {
    std::vector<Dim> skips{width(0)};
    for (size_t level = 0; level <= last_level(); ++level) {
      const std::string block = sentence(blocks, ".", level);
      Level& shape = outline_.levels[level];
      for (size_t n = 0; n < shape.layers; ++n) {
        resnet(sentence(block, ".resnets.", n), skips.back(), width(level));
        skips.push_back(width(level));
      }
      if (kind_ != Kind::vae) shape.down_depths = attentions(block, level, shape.layers);
      if (level == last_level()) break;
      layer(block + ".downsamplers.0.conv", {width(level), width(level), 3, 3});
      skips.push_back(width(level));
    }
    return skips;
  }

  // The VAE has no `skips`.
  void way_up(const std::string& blocks, std::vector<Dim> skips) {
    Dim in = width(last_level());
    for (size_t number = 0; number <= last_level(); ++number) {
      const size_t level = last_level() - number;
      const std::string block = sentence(blocks, ".", number);
      Level& shape = outline_.levels[level];
      for (size_t n = 0; n <= shape.layers; ++n) {
        if (!skips.empty()) {
          in = in + skips.back();
          skips.pop_back();
        }
        resnet(sentence(block, ".resnets.", n), in, width(level));
        in = width(level);
      }
      if (kind_ != Kind::vae) shape.up_depths = attentions(block, level, shape.layers + 1);
      if (level > 0) layer(block + ".upsamplers.0.conv", {in, in, 3, 3});
    }
  }

  void middle_resnets(const std::string& block) {
    for (const char* name : {".resnets.0", ".resnets.1"})
      resnet(block + name, width(last_level()), width(last_level()));
  }

  // What a ControlNet copies of its UNet.
  std::vector<Dim> unet_encoder() {
    count_levels("down_blocks", "up_blocks");
    layer("conv_in", {width(0), in_channels, in_kernel, in_kernel});
    layer("time_embedding.linear_1", {time_width, width(0)});
    layer("time_embedding.linear_2", {time_width, time_width});
    std::vector<Dim> skips = way_down("down_blocks");
    if (kind_ == Kind::controlnet || modules_.has("mid_block")) {
      // One value of the configuration gives both depths.
      const std::vector<size_t>& before = outline_.levels.back().down_depths;
      outline_.middle_depth = before.empty() ? depth_of("mid_block.attentions.0") : before.front();
      middle_resnets("mid_block");
      transformer("mid_block.attentions.0", last_level(), outline_.middle_depth, width(last_level()));
    }
    return skips;
  }

  void unet() {
    way_up("up_blocks", unet_encoder());
    norm("conv_norm_out", width(0));
    layer("conv_out", {out_channels, width(0), out_kernel, out_kernel});
    added_embedding();
  }

  void added_embedding() {
    outline_.has_added_embedding = modules_.has("add_embedding");
    if (!outline_.has_added_embedding) return;
    layer("add_embedding.linear_1", {time_width, added_inputs});
    layer("add_embedding.linear_2", {time_width, time_width});
  }

  void controlnet() {
    const std::vector<Dim> skips = unet_encoder();
    if (!fits_flax_) added_embedding();
    for (size_t n = 0; n < skips.size(); ++n)
      layer(sentence("controlnet_down_blocks.", n), {skips[n], skips[n], 1, 1});
    layer("controlnet_mid_block", {skips.back(), skips.back(), 1, 1});

    const std::string path = "controlnet_cond_embedding";
    outline_.conditioning_steps = (modules_.length(path + ".blocks") + 1) / 2;
    layer(path + ".conv_in", {conditioning_width(0), conditioning_channels, 3, 3});
    for (size_t step = 0; step < outline_.conditioning_steps; ++step) {
      const Dim in = conditioning_width(step);
      layer(sentence(path, ".blocks.", 2 * step), {in, in, 3, 3});
      layer(sentence(path, ".blocks.", 2 * step + 1), {conditioning_width(step + 1), in, 3, 3});
    }
    layer(path + ".conv_out", {width(0), conditioning_width(outline_.conditioning_steps), 3, 3});
  }

  void vae_middle(const std::string& block) {
    middle_resnets(block);
    const std::string path = block + ".attentions.0.";
    const Dim size = width(last_level());
    const auto is_there = [&](const Projection& each) { return modules_.has(sentence(path, each.older)); };
    const bool is_older =
        modules_.is_pytorch() && std::any_of(vae_projections.begin(), vae_projections.end(), is_there);
    norm(path + "group_norm", size);
    for (const Projection& each : vae_projections) {
      const std::string flax = sentence(path, each.older);
      const std::string current = sentence(path, each.current);
      const std::string torch = is_older && !modules_.has(current) ? flax : current;
      kernel(torch, flax, {size, size});
      bias(torch, flax, size);
    }
  }

  void vae() {
    count_levels("encoder.down_blocks", "decoder.up_blocks");
    // The class takes one number of layers for all levels.
    const size_t layers = std::ranges::max(outline_.levels, {}, &Level::layers).layers;
    for (Level& level : outline_.levels) level.layers = layers;
    const Dim widest = width(last_level());

    layer("encoder.conv_in", {width(0), in_channels, 3, 3});
    way_down("encoder.down_blocks");
    vae_middle("encoder.mid_block");
    norm("encoder.conv_norm_out", widest);
    layer("encoder.conv_out", {2 * latent_channels, widest, 3, 3});
    outline_.has_quant_conv = fits_flax_ || modules_.has("quant_conv");
    if (outline_.has_quant_conv) layer("quant_conv", {2 * latent_channels, 2 * latent_channels, 1, 1});

    outline_.has_post_quant_conv = fits_flax_ || modules_.has("post_quant_conv");
    if (outline_.has_post_quant_conv) layer("post_quant_conv", {latent_channels, latent_channels, 1, 1});
    layer("decoder.conv_in", {widest, latent_channels, 3, 3});
    vae_middle("decoder.mid_block");
    way_up("decoder.up_blocks", {});
    norm("decoder.conv_norm_out", width(0));
    layer("decoder.conv_out", {out_channels, width(0), 3, 3});
  }

  Modules modules_;
  Kind kind_;
  bool fits_flax_;
  std::vector<Parameter> parameters_;
  Outline outline_;
  std::vector<std::string> missing_;
};

// A resnet has a shortcut exactly where it changes the width, which the names cannot tell.
inline void check_shortcuts(const Modules& modules, const Outline& outline, const Tensors& hub) {
  for (const std::string& resnet : outline.resnets) {
    const Tensor first = hub.require(resnet + ".conv1.weight");
    const bool is_needed = first.size(0) != first.size(1);
    if (is_needed == modules.has(resnet + ".conv_shortcut")) continue;
    refuse(quote(modules.weight_name(resnet + ".conv_shortcut")), is_needed ? " is missing" : " has no place",
           ": ", quote(first.name()), is_needed ? " changes the width" : " keeps the width");
  }
}

// No configuration says whether a single file's VAE has them. Stable Diffusion's has both, and others
// neither.
inline void check_quant_convs(const Modules& modules, const Outline& outline, const Model& model) {
  const bool is_released = model.size(latent_channels) == 4 && model.size(width(0)) == 128;
  if (!is_released && outline.has_quant_conv == outline.has_post_quant_conv) return;
  for (const char* module : {"quant_conv", "post_quant_conv"}) {
    if (!modules.has(module)) refuse(quote(modules.weight_name(module)), " is missing");
  }
}

}  // namespace diffusers
