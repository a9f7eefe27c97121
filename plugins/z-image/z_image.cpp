// Z-Image's transformer.
#include <algorithm>

#include "generators/family.hpp"

namespace weightport::generators {
namespace {

// diffusers' class works these two out from the width.
void check_inner_widths(const Model& model) {
  const int64_t width = model.size(Dim("D"));
  const auto check = [&](const char* symbol, const char* name, int64_t expected) {
    if (model.size(Dim(symbol)) == expected) return;
    sdk::refuse(sdk::quote(model.tensors.require(name).name()), " has ", model.size(Dim(symbol)),
                " rows, but a Z-Image of width ", width, " has ", expected);
  };
  check("F", "layers.0.feed_forward.w1.weight", model.size(8 * Dim("D")) / 3);
  check("E", "t_embedder.mlp.2.weight", std::min<int64_t>(width, 256));
}

struct ZImage : Generator {
  ZImage()
      : Generator({.name = "z-image",
                   .version = "1.0.0",
                   .summary = "Z-Image's transformer",
                   .options = {{"axes_dims", "at an unreleased size: a list such as [32,48,48]"}}},
                  {"ZImageTransformer2DModel"},
                  {{"cap_pad_token", "cap_pad_token"},
                   {"x_embedder.weight", "all_x_embedder.2-1.weight"},
                   {"final_layer.linear.weight", "all_final_layer.2-1.linear.weight"},
                   {"layers.0.attention.qkv.weight", "layers.0.attention.to_q.weight"}}) {}

  Rules rules(const Input& /*input*/, Tensors& tensors) const override {
    const Rules rules = rules_of(z_image(), tensors);
    rules.drop("norm_final.weight", "the model's last norm has no weight");
    return rules;
  }

  void configure(Configuration& config, const Input& /*input*/, Model& model) const override {
    check_inner_widths(model);
    config.value("all_patch_size", Json::array({2}));
    config.value("all_f_patch_size", Json::array({1}));
    config.size("in_channels", Dim("C"));
    config.size("dim", Dim("D"));
    config.value("n_layers", model.count("n"));
    config.value("n_refiner_layers", model.count("r"));
    config.size("n_heads", heads_of(model), "heads");
    config.value("qk_norm", true);
    config.size("cap_feat_dim", Dim("T"));
    config.value("siglip_feat_dim", nullptr);
    config.assumed("n_kv_heads", heads_of(model), "every head has keys of its own");
    config.rotary_axes("axes_dims", {32, 48, 48}, has_released_width(z_image(), model));
    config.usual("norm_eps", 1e-5);
    config.usual("rope_theta", 256.0);
    config.usual("t_scale", 1000.0);
    config.harmless({"axes_lens"});
  }
};

}  // namespace
}  // namespace weightport::generators

WEIGHTPORT_PLUGIN(weightport::generators::ZImage)
