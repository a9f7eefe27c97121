// Swin Transformer, whose position biases are a table for one window.
#include "swin/family.hpp"

namespace swin {
namespace {

// How far apart two patches of a window can be along a side.
const Dim reach("reach");

void add_rules(const Places& places) {
  places.merging.keep("norm.*", {4 * C_before});
  places.attention.keep("relative_position_bias_table", {(2 * reach + 1) * (2 * reach + 1), H});
  places.attention.when("qkv_bias").split("qkv.bias", {"query.bias", "key.bias", "value.bias"}, {3 * C});
}

ConfigTable config_table(const Input& input, const Model& model) {
  const Json architectures = {{"swin_*_window7_*", {{"window_size", 7}}},
                              {"swin_*_window12_*", {{"window_size", 12}}}};
  ConfigTable table = shared_table(input, model, architectures, "swin", "SwinModel");
  const int64_t window = model.size(reach + 1);
  const int64_t merges = model.count("s") - 1;
  table.rows.push_back({.keys = {"window_size", "window_size"}, .value = window});
  table.rows.push_back({.keys = {"img_size", {"image_size", 224}},
                        .setting = "image_size",
                        .given = image_size_in_mask(input, model),
                        .assumed = merges < 16 ? Json(model.size(P * (window << merges))) : Json(),
                        .reason = "the last stage is then one window, as in every release"});
  table.rows.push_back({.keys = {fixed("gelu"), {"hidden_act", "gelu"}},
                        .setting = "hidden_act",
                        .assumed = "gelu",
                        .reason = "as in every release"});
  return table;
}

Fingerprint as_timm(const Input& input) {
  const auto table = [](int stage) {
    return sentence("layers.", stage, ".blocks.0.attn.relative_position_bias_table");
  };
  Fingerprint marks = timm_marks(input);
  marks.has(table(0), {any_size, any_size});
  for (int stage = 1; marks.holds() && input.contains(table(stage)); ++stage) {
    const Tensor own = input.require(table(stage));
    if (own.rank() != 2 || own.size(0) == input.require(table(0)).size(0)) continue;
    marks.against(
        sentence("stage ", stage + 1,
                 " has another window than the first: Swin S3, or a Swin for so small an image that "
                 "transformers cannot run it"));
  }
  return marks;
}

Fingerprint as_transformers(const Input& input) {
  Fingerprint marks = transformers_marks(input, "swin");
  const std::string attention = "encoder.layers.0.blocks.0.attention.";
  if (!marks.find(attention + "relative_position_bias.relative_position_bias_table"))
    marks.has(attention + "self.relative_position_bias_table");
  return marks.model_type({"swin"});
}

class Swin : public Family {
 public:
  Description describe() const override {
    return {.name = "swin",
            .version = "1.0.0",
            .summary = "Swin Transformer",
            .layouts = {{"timm"}, {"transformers"}},
            .options = {{"image_size", "the side of an image"},
                        {"hidden_act", "the activation, as transformers names it"}},
            .default_route = no_default_route};
  }

  Match detect(const Input& input) const override {
    return best_of(input, {as_timm(input), as_transformers(input)});
  }

  Plan plan(const Input& input) const override {
    return plan_for({.model_type = "swin",
                     .class_name = "Swin",
                     .windows_shrink = false,
                     .timm_build = "timm.models.SwinTransformer(" + timm_arguments + ")",
                     .add_rules = add_rules,
                     .table = config_table},
                    input);
  }
};

}  // namespace
}  // namespace swin

WEIGHTPORT_PLUGIN(swin::Swin)
