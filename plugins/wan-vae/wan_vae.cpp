// Wan 2.1's VAE, which Wan 2.2's 14B models and Qwen-Image have too. A single file numbers its layers
// straight through, and so does diffusers' encoder; its decoder has a block for each level.
#include <utility>

#include "generators/family.hpp"

namespace weightport::generators {
namespace {

using sdk::sentence;

struct Level {
  int64_t multiple = 0;  // of the first layer's width
  bool halves_time = false;
};

struct Outline {
  int64_t encoder_width = 0;
  int64_t decoder_width = 0;
  int64_t blocks = 0;  // in each level of the encoder
  std::vector<Level> levels;
};

int64_t rows_of(const Tensors& tensors, const std::string& name, int64_t factor) {
  constexpr int64_t widest = 1 << 20;
  const sdk::Tensor tensor = tensors.require(name);
  const int64_t rows = tensor.size(0);
  if (rows < 1 || rows > widest || rows % factor != 0) {
    sdk::refuse(sdk::quote(tensor.name()), " has ", rows, " rows, but a multiple of ", factor, " up to ",
                widest, " was expected");
  }
  return rows;
}

Outline outline_of(const Tensors& tensors, bool is_single_file) {
  const char* first_layer = is_single_file ? ".conv1.weight" : ".conv_in.weight";
  const char* convolution = is_single_file ? "residual.2." : "conv1.";
  const auto name = [&](int64_t layer, std::string_view module, const char* tensor = "weight") {
    return sentence("encoder.", is_single_file ? "downsamples." : "down_blocks.", layer, ".", module, tensor);
  };
  const auto has = [&](int64_t layer, const char* module) {
    return tensors.contains(name(layer, module)) || tensors.contains(name(layer, module, "bias"));
  };

  Outline outline;
  outline.encoder_width = rows_of(tensors, sentence("encoder", first_layer), 1);
  while (has(outline.blocks, convolution)) ++outline.blocks;
  for (int64_t first = 0; first == 0 || has(first - 1, "resample.1."); first += outline.blocks + 1) {
    const int64_t width = rows_of(tensors, name(first, convolution), outline.encoder_width);
    outline.levels.push_back({width / outline.encoder_width, has(first + outline.blocks, "time_conv.")});
  }
  const int64_t layers = outline.blocks * std::ssize(outline.levels);
  if (layers > std::ssize(tensors))
    sdk::refuse("its encoder's ", outline.levels.size(), " levels would need ", layers, " residual blocks");
  const int64_t last = outline.levels.back().multiple;
  outline.decoder_width = rows_of(tensors, sentence("decoder", first_layer), last) / last;
  return outline;
}

sdk::Dims cube(const Dim& outputs, const Dim& inputs, int64_t side) {
  return {outputs, inputs, side, side, side};
}

void add_residual(const Rules& block, int64_t inputs, int64_t outputs) {
  block.rename("residual.0.gamma", "norm1.gamma", {inputs, 1, 1, 1});
  block.rename("residual.2.*", "conv1.*", cube(outputs, inputs, 3));
  block.rename("residual.3.gamma", "norm2.gamma", {outputs, 1, 1, 1});
  block.rename("residual.6.*", "conv2.*", cube(outputs, outputs, 3));
  if (inputs != outputs) block.rename("shortcut.*", "conv_shortcut.*", cube(outputs, inputs, 1));
}

void add_middle(const Rules& half, int64_t width) {
  add_residual(half.under("middle.0.", "mid_block.resnets.0."), width, width);
  add_residual(half.under("middle.2.", "mid_block.resnets.1."), width, width);
  const Rules attention = half.under("middle.1.", "mid_block.attentions.0.");
  attention.keep("norm.gamma", {width, 1, 1});
  attention.keep("to_qkv.*", {3 * width, width, 1, 1});
  attention.keep("proj.*", {width, width, 1, 1});
}

void add_head(const Rules& half, int64_t width, const Dim& outputs) {
  half.rename("head.0.gamma", "norm_out.gamma", {width, 1, 1, 1});
  half.rename("head.2.*", "conv_out.*", cube(outputs, width, 3));
}

void add_encoder(const Rules& encoder, const Outline& outline) {
  int64_t width = outline.encoder_width;
  int64_t layer = 0;
  const auto next = [&] {
    const std::string number = sentence(layer++, ".");
    return encoder.under("downsamples." + number, "down_blocks." + number);
  };
  encoder.rename("conv1.*", "conv_in.*", cube(width, Dim("C"), 3));
  for (const Level& level : outline.levels) {
    const int64_t outputs = level.multiple * outline.encoder_width;
    for (int64_t i = 0; i < outline.blocks; ++i) add_residual(next(), std::exchange(width, outputs), outputs);
    if (&level == &outline.levels.back()) break;
    const Rules sampler = next();
    sampler.keep("resample.1.*", {width, width, 3, 3});
    if (level.halves_time) sampler.keep("time_conv.*", {width, width, 3, 1, 1});
  }
  add_middle(encoder, width);
  add_head(encoder, width, 2 * Dim("Z"));
}

void add_decoder(const Rules& decoder, const Outline& outline) {
  int64_t width = outline.levels.back().multiple * outline.decoder_width;
  int64_t layer = 0;
  decoder.rename("conv1.*", "conv_in.*", cube(width, Dim("Z"), 3));
  add_middle(decoder, width);
  for (size_t level = outline.levels.size(); level-- > 0;) {
    const auto next = [&](const std::string& module) {
      return decoder.under(sentence("upsamples.", layer++, "."),
                           sentence("up_blocks.", outline.levels.size() - 1 - level, ".", module));
    };
    const int64_t outputs = outline.levels[level].multiple * outline.decoder_width;
    for (int64_t i = 0; i <= outline.blocks; ++i)
      add_residual(next(sentence("resnets.", i, ".")), std::exchange(width, outputs), outputs);
    if (level == 0) break;
    const Rules sampler = next("upsamplers.0.");
    sampler.keep("resample.1.*", {width / 2, width, 3, 3});
    if (outline.levels[level - 1].halves_time) sampler.keep("time_conv.*", {2 * width, width, 3, 1, 1});
    width /= 2;
  }
  add_head(decoder, width, Dim("O"));
}

void configure_latents(Configuration& config, const Model& model) {
  const Json mean = {-0.7571, -0.7089, -0.9113, 0.1075,  -0.1745, 0.9653,  -0.1517, 1.5508,
                     0.4134,  -0.0715, 0.5517,  -0.3632, -0.1922, -0.9497, 0.2503,  -0.2921};
  const Json deviation = {2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,
                          3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.916};
  if (std::cmp_not_equal(model.size(Dim("Z")), mean.size()))
    return config.harmless({"latents_mean", "latents_std"});
  config.released("latents_mean", mean, "every release has it");
  config.released("latents_std", deviation, "every release has it");
}

struct WanVae : Generator {
  WanVae()
      : Generator({.name = "wan-vae", .version = "1.0.0", .summary = "Wan 2.1's and Qwen-Image's VAE"},
                  {"AutoencoderKLWan", "AutoencoderKLQwenImage"},
                  {{"encoder.downsamples.0.residual.0.gamma", "encoder.down_blocks.0.norm1.gamma"},
                   {"decoder.middle.0.residual.0.gamma", "decoder.mid_block.resnets.0.norm1.gamma"},
                   {"decoder.head.0.gamma", "decoder.norm_out.gamma"}},
                  {"vae.", "first_stage_model."}) {}

  Rules rules(const Input& input, Tensors& tensors) const override {
    const Outline outline = outline_of(tensors, input.source() == single_file);
    const Dim Z("Z");
    const Rules rules;
    add_encoder(rules.under("encoder.", "encoder."), outline);
    rules.rename("conv1.*", "quant_conv.*", cube(2 * Z, 2 * Z, 1));
    rules.rename("conv2.*", "post_quant_conv.*", cube(Z, Z, 1));
    add_decoder(rules.under("decoder.", "decoder."), outline);
    return rules;
  }

  void configure(Configuration& config, const Input& /*input*/, Model& model) const override {
    const Outline outline = outline_of(model.tensors, true);
    Json multiples = Json::array();
    Json halves_time = Json::array();
    Dim space = 1;
    Dim time = 1;
    for (const Level& level : outline.levels) {
      multiples.push_back(level.multiple);
      if (&level == &outline.levels.back()) break;
      halves_time.push_back(level.halves_time);
      space = space * 2;
      time = time * (level.halves_time ? 2 : 1);
    }
    config.value("base_dim", outline.encoder_width);
    config.value("decoder_base_dim", outline.decoder_width);
    config.size("z_dim", Dim("Z"));
    config.value("dim_mult", multiples);
    config.value("num_res_blocks", outline.blocks);
    config.value("temperal_downsample", halves_time);
    config.size("in_channels", Dim("C"));
    config.size("out_channels", Dim("O"));
    config.value("is_residual", false);
    config.usual("attn_scales", Json::array());
    config.usual("patch_size", nullptr);
    config.assumed("scale_factor_spatial", model.size(space), "each level but the last halves the image");
    config.assumed("scale_factor_temporal", model.size(time), "each 'time_conv' halves the frames");
    config.harmless({"dropout", "input_channels", "clip_output"});
    configure_latents(config, model);
  }
};

}  // namespace
}  // namespace weightport::generators

WEIGHTPORT_PLUGIN(weightport::generators::WanVae)
