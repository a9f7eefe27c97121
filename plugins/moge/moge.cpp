// MoGe: a DINOv2 backbone with convolutional heads. Only the backbone's names differ between the layouts.
#include <string>
#include <weightport/sdk.hpp>

#include "dinov2/rules.hpp"
#include "moge/comfyui.hpp"

namespace moge {
namespace {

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

class Moge : public Family {
 public:
  Description describe() const override {
    return {.name = "moge",
            .version = "1.1.0",
            .summary = "MoGe monocular geometry models, versions 1 and 2",
            .layouts = {{"original", ".pt"}, {"comfyui"}}};
  }

  Match detect(const Input& input) const override { return match_of(input); }

  Plan plan(const Input& input) const override {
    const Tables tables("original", {{"comfyui", is_v2(input) ? v2_rules() : v1_rules()}});
    const Model model = tables.read(input);
    Plan plan = tables.write(input, model);
    if (input.target() == "comfyui") {
      check_against_comfyui(input, model, is_v2(input), plan);
      plan.build = "nothing: ComfyUI's MoGe loader takes the sizes from this file";
    } else {
      plan.build = sentence("moge.model.", is_v2(input) ? "v2" : "v1",
                            ".MoGeModel(**model_config)  # with the model_config that it was released with");
    }
    return plan;
  }
};

}  // namespace
}  // namespace moge

WEIGHTPORT_PLUGIN(moge::Moge)
