// diffusers' UNet, ControlNet and VAE in PyTorch and in Flax; and, given a template, any PyTorch module.
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weightport/sdk.hpp>

#include "diffusers/config.hpp"
#include "diffusers/flax_limits.hpp"
#include "diffusers/rules.hpp"
#include "diffusers/template.hpp"

namespace diffusers {
namespace {

// Modules that a model has, in PyTorch's spelling. The first is looked for in every checkpoint.
struct Marks {
  Kind kind;
  const char* variant;
  std::array<std::string_view, 3> modules;
};

constexpr std::array<Marks, 3> models{{
    {Kind::controlnet, "ControlNet", {"controlnet_cond_embedding", "time_embedding", "down_blocks.0"}},
    {Kind::unet, "UNet", {"time_embedding", "down_blocks.0", "up_blocks.0"}},
    {Kind::vae, "VAE", {"encoder.mid_block", "encoder.down_blocks.0", "decoder.up_blocks.0"}},
}};

const Marks* find_model(const Modules& modules) {
  for (const Marks& marks : models) {
    if (modules.has(marks.modules.front())) return &marks;
  }
  return nullptr;
}

Fingerprint fingerprint(const Input& input, const std::string& layout) {
  Fingerprint found(input, layout);
  const Modules modules(input, layout);
  if (const Marks* marks = find_model(modules)) {
    found.variant(marks->variant);
    for (const std::string_view module : marks->modules) found.has(modules.module_prefix(module) + "{...}");
  }
  return found;
}

Plan plan_for_template(const Input& input, const Template& goal) {
  if (input.source() != "diffusers" || input.target() != "flax") {
    refuse("--template goes from PyTorch to Flax: use it with --target flax");
  }
  Plan plan = fit_to_template(input.tensors(), goal, input.setting<std::string>("transposed"));
  plan.folder = Folder{.weights = "flax_model.msgpack", .shards = false};
  plan.build = "the Flax module that the template is of, applied with {\"params\": these weights}";
  return plan;
}

Plan plan_for_model(const Input& input) {
  const Modules modules(input, input.source());
  const Marks* marks = find_model(modules);
  if (marks == nullptr) {
    refuse("it is no UNet, ControlNet or VAE: it has neither ",
           quote(modules.module_prefix("time_embedding")), " nor ",
           quote(modules.module_prefix("encoder.mid_block")), ". Any other module needs --template");
  }
  const Table table(modules, marks->kind);
  const Tables tables("diffusers", {{"flax", table.rules()}});
  const Model model = tables.read(input);
  check_shortcuts(modules, table.outline(), model.tensors);

  Plan plan = tables.write(input, model);
  plan.config = Configuration(input, marks->kind, table.outline(), model).config();
  const bool to_flax = input.target() == "flax";
  plan.folder =
      Folder{.weights = to_flax ? "diffusion_flax_model.msgpack" : "diffusion_pytorch_model.safetensors",
             .shards = !to_flax};
  if (to_flax && input.source() != "flax") check_against_flax(marks->kind, table.outline(), model, plan);
  if (marks->kind == Kind::unet && table.outline().middle_depth == 0) {
    plan.notes.emplace_back("this UNet has no mid_block, as some distilled ones have none");
  }
  return plan;
}

class Diffusers : public Family {
 public:
  Description describe() const override {
    return {
        .name = "diffusers",
        .version = "1.1.0",
        .summary = "Stable Diffusion's UNet, ControlNet and VAE; any PyTorch module with --template",
        .layouts = {{"diffusers"}, {"flax", ".msgpack"}},
        .options = {{"heads", "attention heads, for a folder: a number, or a list with one for each level"},
                    {"transposed",
                     "with --template: the transposed convolutions, as PATTERN[,PATTERN], or none"}},
        .takes_template = true};
  }

  Match detect(const Input& input) const override {
    if (input.template_shapes()) {
      return {
          .score = 1, .layout = "diffusers", .variant = "any module", .evidence = {"a template is given"}};
    }
    return best_of(input, {fingerprint(input, "diffusers"), fingerprint(input, "flax")});
  }

  Plan plan(const Input& input) const override {
    const auto goal = input.template_shapes();
    Plan plan = goal ? plan_for_template(input, *goal) : plan_for_model(input);
    if (input.target() == "flax") plan.metadata["format"] = "flax";
    return plan;
  }
};

}  // namespace
}  // namespace diffusers

WEIGHTPORT_PLUGIN(diffusers::Diffusers)
