// Wan 2.1's and 2.2's transformers, from text or from images. Each of 2.2's experts is a model of its own.
#include "generators/family.hpp"

namespace weightport::generators {
namespace {

// Wan's own releases have a config.json of this class, beside a single file's names.
constexpr const char* own_class = "WanModel";
constexpr const char* diffusers_class = "WanTransformer3DModel";

void accept_own_class(const Input& /*input*/, const std::string& /*layout*/, Json& values) {
  if (sdk::member(values, "_class_name") == own_class) values["_class_name"] = diffusers_class;
}

struct Wan : Generator {
  Wan()
      : Generator({.name = "wan",
                   .version = "1.0.0",
                   .summary = "Wan 2.1's and 2.2's transformers",
                   .options = {{"heads", "at an unreleased width: the number of attention heads"}}},
                  {diffusers_class},
                  {{"patch_embedding.weight", "patch_embedding.weight"},
                   {"time_projection.1.weight", "condition_embedder.time_proj.weight"},
                   {"head.modulation", "blocks.0.scale_shift_table"},
                   {"blocks.0.cross_attn.q.weight", "blocks.0.attn2.norm_q.weight"}}) {}

  Rules rules(const Input& /*input*/, Tensors& tensors) const override { return rules_of(wan(), tensors); }

  void configure(Configuration& config, const Input& input, Model& model) const override {
    const auto size_if = [&](const char* variant, const char* symbol) {
      return model.is(variant) ? Json(model.size(Dim(symbol))) : Json();
    };
    config.value("patch_size", {model.size(Dim("Kt")), model.size(Dim("Kh")), model.size(Dim("Kw"))});
    config.size("in_channels", Dim("C"));
    config.size("out_channels", Dim("O"));
    config.size("text_dim", Dim("T"));
    config.size("freq_dim", Dim("Q"));
    config.size("ffn_dim", Dim("F"));
    config.value("num_layers", model.count("n"));
    config.value("cross_attn_norm", model.is("cross_attn_norm"));
    config.value("image_dim", size_if("image", "I"));
    config.value("added_kv_proj_dim", size_if("image_attention", "D"));
    config.value("pos_embed_seq_len", size_if("last_frame", "L"));
    config.usual("eps", 1e-6);
    config.harmless({"qk_norm", "rope_max_seq_len"});

    config.table.tidy = accept_own_class;
    for (const char* key : {"dim", "in_dim", "out_dim", "num_heads", "model_type", "text_len"})
      config.table.columns.front().of_the_files.emplace_back(key);
    const Json& own = input.config("config.json");
    config.heads(128, has_released_width(wan(), model),
                 sdk::member(own, "_class_name") == own_class ? sdk::member(own, "num_heads") : Json());
  }
};

}  // namespace
}  // namespace weightport::generators

WEIGHTPORT_PLUGIN(weightport::generators::Wan)
