// Flux.2's transformer: dev and klein.
#include <cmath>

#include "generators/flux.hpp"

namespace weightport::generators {
namespace {

// diffusers rounds the ratio's product with the width down, so several ratios give the same model.
double mlp_ratio_of(const Model& model, const Json& stated) {
  const auto width = static_cast<double>(model.size(Dim("D")));
  const auto inner = static_cast<double>(model.size(Dim("F")));
  const auto fits = [&](double ratio) { return std::floor(ratio * width) == inner; };
  if (stated.is_number() && fits(stated.get<double>())) return stated.get<double>();
  return fits(inner / width) ? inner / width : (inner + 0.5) / width;
}

struct Flux2 : Generator {
  Flux2()
      : Generator({.name = "flux2",
                   .version = "1.0.0",
                   .summary = "Flux.2's transformer",
                   .options = {{"axes_dims_rope", "at an unreleased size: a list such as [32,32,32,32]"}}},
                  {"Flux2Transformer2DModel"},
                  {{"double_stream_modulation_img.lin.weight", "double_stream_modulation_img.linear.weight"},
                   {"single_stream_modulation.lin.weight", "single_stream_modulation.linear.weight"},
                   {"final_layer.linear.weight", "proj_out.weight"}}) {}

  Rules rules(const Input& /*input*/, Tensors& tensors) const override { return rules_of(flux2(), tensors); }

  void configure(Configuration& config, const Input& /*input*/, Model& model) const override {
    configure_like_flux(config, model, 1);
    config.value("num_single_layers", model.count("s"));
    config.size("timestep_guidance_channels", Dim("Q"));
    config.value("guidance_embeds", model.is("guidance"));
    config.value("mlp_ratio", mlp_ratio_of(model, {}));
    config.table.rows.back().value = mlp_ratio_of(model, config.stated("mlp_ratio"));
    config.rotary_axes("axes_dims_rope", {32, 32, 32, 32}, has_released_width(flux2(), model));
    config.usual("rope_theta", 2000);
    config.usual("eps", 1e-6);
  }
};

}  // namespace
}  // namespace weightport::generators

WEIGHTPORT_PLUGIN(weightport::generators::Flux2)
