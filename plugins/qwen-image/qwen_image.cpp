// Qwen-Image's transformer, with Edit and Layered. Both layouts have the same names.
#include "generators/flux.hpp"

namespace weightport::generators {
namespace {

// ComfyUI's empty tensor for `zero_cond_t`, which is all that tells Edit-2511 from the earlier models.
constexpr const char* zero_time_marker = "__index_timestep_zero__";

constexpr Mark in_both(std::string_view name) { return {name, name}; }

struct QwenImage : Generator {
  QwenImage()
      : Generator({.name = "qwen-image",
                   .version = "1.0.0",
                   .summary = "Qwen-Image's transformer",
                   .options = {{"axes_dims_rope", "at an unreleased size: a list such as [16,56,56]"},
                               {"zero_cond_t", "true for an Edit-2511 file without ComfyUI's marker"}}},
                  {"QwenImageTransformer2DModel"},
                  {in_both("txt_norm.weight"), in_both("transformer_blocks.0.img_mod.1.weight"),
                   in_both("transformer_blocks.0.txt_mod.1.weight"), in_both("norm_out.linear.weight")}) {}

  Rules rules(const Input& /*input*/, Tensors& tensors) const override {
    const Rules rules = rules_of(qwen_image(), tensors);
    const char* reason = "the configuration says so, as zero_cond_t";
    rules.drop(zero_time_marker, reason);
    rules.extra(zero_time_marker, reason).never_written();
    return rules;
  }

  void configure(Configuration& config, const Input& input, Model& model) const override {
    configure_like_flux(config, model, 2);
    config.rotary_axes("axes_dims_rope", {16, 56, 56}, has_released_width(qwen_image(), model));
    config.value("use_additional_t_cond", model.is("layered"));
    if (model.is("layered")) {
      config.released("use_layer3d_rope", true, "Qwen-Image-Layered has it");
    } else {
      config.usual("use_layer3d_rope", false);
    }
    config.harmless({"guidance_embeds", "pooled_projection_dim"});

    if (input.contains(zero_time_marker) ||
        input.contains(sdk::sentence(checkpoint_prefix, zero_time_marker))) {
      config.value("zero_cond_t", true);
    } else {
      config.assumed("zero_cond_t", false, "only Edit-2511 has it, and ComfyUI marks its files");
    }
    if (config.stated("zero_cond_t") == true && input.target() == single_file &&
        !model.tensors.contains(zero_time_marker))
      model.tensors.add(zero_time_marker, sdk::fill("F32", {0}, 0, "ComfyUI's marker for zero_cond_t"));
  }
};

}  // namespace
}  // namespace weightport::generators

WEIGHTPORT_PLUGIN(weightport::generators::QwenImage)
