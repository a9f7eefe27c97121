// diffusers' UNet, ControlNet and VAE in PyTorch, in Flax and as single files; a whole pipeline as one file;
// and, given a template, any PyTorch module.
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weightport/sdk.hpp>

#include "diffusers/config.hpp"
#include "diffusers/flax_limits.hpp"
#include "diffusers/joining.hpp"
#include "diffusers/rules.hpp"
#include "diffusers/splitting.hpp"
#include "diffusers/template.hpp"
#include "generators/leftovers.hpp"

namespace diffusers {
namespace {

// Modules that a model has, in PyTorch's spelling. The first is looked for in every checkpoint.
struct Marks {
  Kind kind;
  const char* variant;
  std::array<std::string_view, 3> modules;
  std::string_view in_single_file;  // the first of them
  std::string_view written_prefix;
};

constexpr std::array<Marks, 3> models{{
    {Kind::controlnet,
     "ControlNet",
     {"controlnet_cond_embedding", "time_embedding", "down_blocks.0"},
     "input_hint_block.",
     controlnet_prefix},
    {Kind::unet, "UNet", {"time_embedding", "down_blocks.0", "up_blocks.0"}, "time_embed.", denoiser_prefix},
    {Kind::vae,
     "VAE",
     {"encoder.mid_block", "encoder.down_blocks.0", "decoder.up_blocks.0"},
     "encoder.mid.",
     ""},
}};

struct Found {
  const Marks* marks;
  Modules modules;
};

std::optional<Found> find_model(const Input& input, const std::string& layout) {
  for (const Marks& marks : models) {
    if (layout != single_file) {
      const Modules modules(input, layout, marks.kind);
      if (modules.has(marks.modules.front())) return Found{&marks, modules};
      continue;
    }
    for (const std::string_view prefix :
         {denoiser_prefix, controlnet_prefix, vae_prefix, flux_vae_prefix, std::string_view()}) {
      if (has_under(input, sentence(prefix, marks.in_single_file)))
        return Found{&marks, Modules(input, layout, marks.kind, prefix)};
    }
  }
  return std::nullopt;
}

Fingerprint fingerprint(const Input& input, const std::string& layout) {
  Fingerprint print(input, layout);
  if (const auto pipeline = find_pipeline(input, layout)) {
    print.variant(sentence(pipeline->release->name, " pipeline"));
    for (const auto& [component, prefix] : pipeline->prefixes) print.has(prefix + "{...}");
  } else if (const auto found = find_model(input, layout)) {
    print.variant(found->marks->variant);
    for (const std::string_view module : found->marks->modules)
      print.has(found->modules.module_prefix(module) + "{...}");
    print.lacks("encoder.norm_out.gamma", "a video model's VAE");
    if (prefixes_in(input).size() > 1 && layout == single_file)
      print.against("it holds several models, of no pipeline that this family knows");
  }
  return print;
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

Tensors bare_tensors(const Input& input, const Found& found) {
  if (input.source() != single_file) return input.tensors();
  refuse_edm_markers(input);
  Tensors tensors = checkpoint_tensors(input, found.marks->kind == Kind::unet);
  weightport::generators::drop_leftovers(tensors);
  for (const char* marker : markers) tensors.drop(marker, "it is for a pipeline's scheduler");
  replace_prefix(tensors, found.modules.prefix(), "");
  return tensors;
}

void describe_output(const Input& input, const Marks& marks, Plan& plan) {
  if (input.target() == "flax") {
    plan.folder = Folder{.weights = "diffusion_flax_model.msgpack", .shards = false};
  } else if (input.target() == "diffusers") {
    plan.folder = Folder{.weights = "diffusion_pytorch_model.safetensors"};
  } else {
    plan.folder = Folder{.shards = false};
    replace_prefix(plan.tensors, "", marks.written_prefix);
    for (const char* marker : markers) {
      if (const auto tensor = input.find(marker)) plan.tensors.add(marker, *tensor);
    }
  }
}

Plan plan_for_model(const Input& input) {
  const std::string source = input.source();
  const std::string target = input.target();
  const auto found = find_model(input, source);
  if (!found) {
    const auto mark = [&](Kind kind, const char* module) {
      return quote(Modules(input, source, kind).module_prefix(module));
    };
    refuse("it is no UNet, ControlNet or VAE: it has neither ", mark(Kind::unet, "time_embedding"), " nor ",
           mark(Kind::vae, "encoder.mid_block"), ". Any other module needs --template");
  }
  const Kind kind = found->marks->kind;
  const Table table(found->modules, kind, involves_flax(input));
  std::vector<std::pair<std::string, Rules>> layouts;
  if (source == single_file || target == single_file)
    layouts.emplace_back(single_file, table.single_file_rules());
  if (involves_flax(input) || layouts.empty()) layouts.emplace_back("flax", table.flax_rules());
  const Tables tables("diffusers", layouts);
  const Model model =
      input.parts() > 0 ? tables.read(input) : tables.read(input, bare_tensors(input, *found));
  check_shortcuts(found->modules, table.outline(), model.tensors);
  if (kind == Kind::vae && source == single_file) check_quant_convs(found->modules, table.outline(), model);

  Plan plan = tables.write(input, model);
  const Configuration configuration(input, kind, table.outline(), model);
  plan.config = configuration.config();
  describe_output(input, *found->marks, plan);
  if (target == "flax" && source != "flax") check_against_flax(kind, table.outline(), model, plan);
  if (target == single_file && source != single_file) plan.inexact = configuration.differences_from_release();
  if (kind == Kind::unet && table.outline().middle_depth == 0) {
    plan.notes.emplace_back("this UNet has no mid_block, as some distilled ones have none");
  }
  return plan;
}

Plan plan_for_input(const Input& input) {
  if (const auto goal = input.template_shapes()) return plan_for_template(input, *goal);
  const auto pipeline = find_pipeline(input, input.source());
  if (!pipeline) return plan_for_model(input);
  return input.source() == single_file ? split_pipeline(input, *pipeline) : join_pipeline(input, *pipeline);
}

class Diffusers : public Family {
 public:
  Description describe() const override {
    return {
        .name = "diffusers",
        .version = "1.2.0",
        .summary =
            "Stable Diffusion's UNet, ControlNet, VAE and pipelines; any PyTorch module with --template",
        .layouts = {{"diffusers"}, {"flax", ".msgpack"}, {single_file}},
        .options = {{"heads", "attention heads, for a folder: a number, or a list with one for each level"},
                    {"prediction_type", "for a pipeline's scheduler: epsilon or v_prediction"},
                    {"ema", "true takes a single file's UNet from its moving average"},
                    {"transposed",
                     "with --template: the transposed convolutions, as PATTERN[,PATTERN], or none"}},
        .takes_template = true};
  }

  Match detect(const Input& input) const override {
    if (input.template_shapes()) {
      return {
          .score = 1, .layout = "diffusers", .variant = "any module", .evidence = {"a template is given"}};
    }
    return best_of(input, {fingerprint(input, "diffusers"), fingerprint(input, "flax"),
                           fingerprint(input, single_file)});
  }

  Plan plan(const Input& input) const override {
    Plan plan = plan_for_input(input);
    const bool is_pipeline = plan.folder && plan.folder->config_file == index_file;
    if (input.target() == "flax" && !is_pipeline) plan.metadata["format"] = "flax";
    return plan;
  }
};

}  // namespace
}  // namespace diffusers

WEIGHTPORT_PLUGIN(diffusers::Diffusers)
