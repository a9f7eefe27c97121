// MoGe: a DINOv2 backbone with convolutional heads. Only the backbone's names differ between the layouts.
#include <string>
#include <vector>
#include <weightport/sdk.hpp>

#include "dinov2/rules.hpp"

namespace moge {
namespace {

using namespace weightport::sdk;

constexpr const char* v1_backbone = "backbone.";
constexpr const char* v2_backbone = "encoder.backbone.";

bool is_v2(const Input& input) { return !input.under(v2_backbone).empty(); }

Rules v1_rules() {
  const Rules rules;
  dinov2::add_transformers_rules(rules.under(v1_backbone, v1_backbone));
  for (const char* name : {"image_mean", "image_std", "head.{...}"}) rules.keep(name);
  return rules;
}

Rules v2_rules() {
  const Rules rules;
  dinov2::add_transformers_rules(rules.under(v2_backbone, v2_backbone));
  for (const char* name :
       {"encoder.image_mean", "encoder.image_std", "encoder.output_projections.{...}", "neck.{...}"}) {
    rules.keep(name);
  }
  for (const char* head : {"points_head.{...}", "mask_head.{...}", "normal_head.{...}", "scale_head.{...}"}) {
    rules.keep(head).optional();
  }
  return rules;
}

// A DINOv2 alone is no sign of MoGe, so the backbone counts only beside one of MoGe's own parts.
Match match_of(const Input& input) {
  Fingerprint heads(input, "");
  if (is_v2(input)) {
    heads.has("encoder.output_projections.{...}").has("neck.{...}").variant("v2");
  } else {
    heads.has("head.projects.{...}").has("image_mean").variant("v1");
  }
  if (heads.match().score == 0) return {};
  const char* backbone = is_v2(input) ? v2_backbone : v1_backbone;
  return best_of(input, {dinov2::original_marks(input, "original", backbone).with(heads),
                         dinov2::transformers_marks(input, "comfyui", backbone).with(heads)});
}

// ComfyUI's loader takes sizes from the shapes and assumes the rest, so any other model loads and is wrong.
std::vector<std::string> comfyui_notes(const Input& input, const Model& model) {
  std::vector<std::string> notes;
  const auto expect = [&](const Json& config, const char* key, const Json& assumed) {
    const Json& value = member(config, key);
    if (!contradicts(value, assumed)) return;
    notes.push_back(sentence("model_config has ", key, " = ", value.dump(), ", but ComfyUI assumes ",
                             assumed.dump(), " and will give other outputs"));
  };
  Json config = input.value("model_config");
  if (config.is_object()) config.emplace("remap_output", "linear");  // MoGe's default
  expect(config, "remap_output", "exp");
  expect(config, "num_tokens_range", Shape{1200, is_v2(input) ? 3600 : 2500});
  if (model.is("swiglu"))
    notes.emplace_back("ComfyUI builds only the plain MLP, and this backbone has SwiGLU");
  if (!is_v2(input)) {
    expect(config, "intermediate_layers", 4);
    return notes;
  }
  const int64_t step = model.count("n") / 4;
  expect(member(config, "encoder"), "intermediate_layers",
         Shape{step - 1, 2 * step - 1, 3 * step - 1, 4 * step - 1});
  for (const char* head : {"points_head.", "mask_head.", "scale_head."}) {
    if (input.under(head).empty())
      notes.push_back(sentence("ComfyUI needs ", head, "*, which this model lacks"));
  }
  return notes;
}

class Moge : public Family {
 public:
  Description describe() const override {
    return {.name = "moge",
            .version = "1.0.0",
            .summary = "MoGe monocular geometry models, versions 1 and 2",
            .layouts = {{"original", ".pt"}, {"comfyui"}}};
  }

  Match detect(const Input& input) const override { return match_of(input); }

  Plan plan(const Input& input) const override {
    const Tables tables("original", {{"comfyui", is_v2(input) ? v2_rules() : v1_rules()}});
    const Model model = tables.read(input);
    Plan plan = tables.write(input, model);
    if (input.target() == "comfyui") {
      plan.notes = comfyui_notes(input, model);
      plan.build = "nothing: ComfyUI's MoGe loader takes the sizes from this file";
    } else {
      plan.build =
          sentence("moge.model.", is_v2(input) ? "v2" : "v1",
                   ".MoGeModel(**model_config), with the release's model_config; then load_state_dict");
    }
    return plan;
  }
};

}  // namespace
}  // namespace moge

WEIGHTPORT_PLUGIN(moge::Moge)
