// Flux.1's transformer: dev, schnell, Kontext, and those with more input channels, such as Fill.
#include "generators/flux.hpp"

namespace weightport::generators {
namespace {

struct Flux1 : Generator {
  Flux1()
      : Generator({.name = "flux1",
                   .version = "1.0.0",
                   .summary = "Flux.1's transformer",
                   .options = {{"axes_dims_rope", "at an unreleased size: a list such as [16,56,56]"}}},
                  {"FluxTransformer2DModel"},
                  {{"img_in.weight", "x_embedder.weight"},
                   {"vector_in.in_layer.weight", "time_text_embed.text_embedder.linear_1.weight"},
                   {"double_blocks.0.img_mod.lin.weight", "single_transformer_blocks.0.proj_mlp.weight"},
                   {"final_layer.adaLN_modulation.1.weight", "norm_out.linear.weight"}}) {}

  Rules rules(const Input& /*input*/, Tensors& tensors) const override { return rules_of(flux1(), tensors); }

  void configure(Configuration& config, const Input& /*input*/, Model& model) const override {
    configure_like_flux(config, model, 1);
    config.value("num_single_layers", model.count("s"));
    config.size("pooled_projection_dim", Dim("P"));
    config.value("guidance_embeds", model.is("guidance"));
    config.rotary_axes("axes_dims_rope", {16, 56, 56}, has_released_width(flux1(), model));
  }
};

}  // namespace
}  // namespace weightport::generators

WEIGHTPORT_PLUGIN(weightport::generators::Flux1)
