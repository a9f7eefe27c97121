#include "dinov2/build.hpp"
#include "dinov2/config.hpp"
#include "dinov2/rules.hpp"

namespace dinov2 {
namespace {

const std::string backbone = "backbone.";
const std::string linear_head = "linear_head.";
const std::string classifier = "classifier.";

// The one name that refiners has changed since 0.4, its release on PyPI.
constexpr const char* refiners_positions = "PositionalEncoder.PositionalEmbedding.Parameter.weight";
constexpr const char* refiners_0_4_positions = "PositionalEncoder.Parameter.weight";

bool wants_refiners_0_4(const Input& input) {
  const auto version = input.setting<std::string>("refiners_version");
  if (!version) return false;
  if (version != "0.4" && version != "0.4.0") {
    refuse("--set refiners_version=", *version, ": expected 0.4. Leave it out for any later version");
  }
  return input.target() == "refiners";
}

// The backbone, and beside it nothing but the linear classifier or the heads that only training uses.
bool has_backbone_prefix(const Input& input) {
  const size_t inside = input.under(backbone).size();
  const size_t of_training = input.under("dino_head.").size() + input.under("ibot_head.").size();
  return inside > 0 && inside + of_training + input.under(linear_head).size() == input.size();
}

// As in transformers' classes with a head.
std::string base_model_prefix(const Input& input) {
  for (const char* prefix : {"dinov2.", "dinov2_with_registers."}) {
    const size_t inside = input.under(prefix).size();
    if (inside > 0 && inside + input.under(classifier).size() == input.size()) return prefix;
  }
  return "";
}

// "blocks.C.I.rest" becomes "blocks.I.rest", since I already counts through the whole model.
std::string without_chunk(std::string name) {
  constexpr std::string_view blocks = "blocks.";
  if (!name.starts_with(blocks)) return name;
  const size_t dot = name.find_first_not_of("0123456789", blocks.size());
  const bool is_chunked = dot != std::string::npos && dot > blocks.size() && name[dot] == '.' &&
                          name[dot + 1] >= '0' && name[dot + 1] <= '9';
  return is_chunked ? name.erase(blocks.size(), dot + 1 - blocks.size()) : name;
}

// The input's tensors as a release would name them.
Tensors released_form(const Input& input) {
  const bool is_original = input.source() == "original";
  const std::string prefix = is_original && has_backbone_prefix(input) ? backbone : base_model_prefix(input);
  Tensors tensors;
  for (const auto& [name, tensor] : input.tensors()) {
    if (name.starts_with(prefix)) {
      const std::string inside = name.substr(prefix.size());
      tensors.add(is_original ? without_chunk(inside) : inside, tensor);
    } else if (name.starts_with(linear_head) || name.starts_with(classifier)) {
      tensors.add(name, tensor);
    } else {
      tensors.drop(tensor, "a head that only training uses");
    }
  }
  if (!is_original) tensors.rename(refiners_0_4_positions, refiners_positions);
  return tensors;
}

// Beside a classifier, the rest stands under a prefix.
void put_backbone_under(const std::string& prefix, const std::string& head, Tensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with(head)) names.push_back(name);
  }
  for (const std::string& name : names) tensors.rename(name, prefix + name);
}

// Whether the first of two matrices makes twice what the second takes.
bool is_gated(const std::optional<Tensor>& first, const std::optional<Tensor>& second) {
  return first && second && first->rank() == 2 && second->rank() == 2 &&
         first->size(0) / 2 == second->size(1);
}

bool is_refiners_swiglu(const Input& input) {
  const Fingerprint mlp(input, "refiners", "Transformer.TransformerLayer{?_n+1}.Residual_2.FeedForward.");
  return is_gated(mlp.find("Linear_1.weight"), mlp.find("Linear_2.weight"));
}

bool is_timms_swiglu(const Input& input) {
  return is_gated(input.find("blocks.0.mlp.fc1.weight"), input.find("blocks.0.mlp.fc2.weight"));
}

// A plain backbone has the original's names, and is read as that unless the user says otherwise.
bool is_timms(const Input& input) {
  return input.contains("blocks.0.ls1.gamma") &&
         (input.contains("reg_token") || input.contains("head.weight") || is_timms_swiglu(input) ||
          input.source() == "timm");
}

Fingerprint as_timm(const Input& input) {
  const bool has_registers = input.contains("reg_token");
  Fingerprint marks(input, "timm");
  marks.has("cls_token").has("blocks.{n}.ls1.gamma").has("blocks.{n}.attn.qkv.bias").has("norm.weight");
  marks.has("patch_embed.proj.bias").has("pos_embed", {1, has_registers ? G * G : G * G + 1, D});
  if (!has_registers && !marks.holds())
    marks.against("DeiT III has such blocks, and no position for the class token");
  marks.lacks("norm_pre.weight", "a ViT with pre-norm").lacks("fc_norm.weight", "a pooled ViT");
  marks.lacks("attn_pool.{...}", "a ViT pooled by attention")
      .lacks("mask_token", "only the original has one");
  marks.variant(is_timms_swiglu(input) ? "swiglu" : "mlp");
  if (has_registers) marks.variant("registers");
  return input.contains("head.weight") ? marks.variant("classifier") : marks;
}

Fingerprint as_original(const Input& input, const std::string& prefix) {
  const bool is_chunked = !input.under(prefix + "blocks.0.0.").empty();
  const std::string block = is_chunked ? "blocks.0.{n}." : "blocks.{n}.";
  Fingerprint marks = original_marks(input, "original", prefix, block);
  if (const auto first = marks.find(block + "mlp.fc1.weight");
      is_gated(first, marks.find(block + "mlp.fc2.weight"))) {
    marks.against(quote(first->name()) + " has twice the rows that 'mlp.fc2' takes, as in timm's giant");
  }
  if (marks.find("register_tokens")) marks.variant("registers");
  if (is_chunked) marks.variant("chunked");
  if (!prefix.empty()) marks.variant(input.under(linear_head).empty() ? "training checkpoint" : "classifier");
  return marks;
}

Fingerprint as_transformers(const Input& input) {
  Fingerprint marks = transformers_marks(input, "transformers", base_model_prefix(input));
  if (marks.find("embeddings.register_tokens")) marks.variant("registers");
  return input.contains("classifier.weight") ? marks.variant("classifier") : marks;
}

Fingerprint as_refiners(const Input& input) {
  Fingerprint marks(input, "refiners");
  marks.has("Concatenate.ClassToken.Parameter.weight");
  marks.has(input.contains(refiners_0_4_positions) ? refiners_0_4_positions : refiners_positions);
  marks.has("Transformer.TransformerLayer{?_n+1}.Residual_1.LayerScale.weight");
  marks.variant(is_refiners_swiglu(input) ? "swiglu" : "mlp");
  if (marks.find("Registers.Parameter.weight")) marks.variant("registers");
  return marks;
}

// Interpolates as the target's own code does for an image of another size: with antialiasing in timm and
// where there are registers, and otherwise, in the original alone, with scale factors that are a little too
// large.
Tensor resized_positions(const Model& model, int64_t side, const std::string& target) {
  constexpr double original_offset = 0.1;
  const Tensor positions = model.tensors.require("pos_embed");
  const int64_t old_side = model.size(G);
  const int64_t width = model.size(D);
  Resize how{.size = {side, side},
             .antialias = target == "timm" || model.tensors.contains("register_tokens")};
  if (target == "original" && !how.antialias) {
    const double scale = (static_cast<double>(side) + original_offset) / static_cast<double>(old_side);
    how.scales = {scale, scale};
  }
  const Tensor patches = reshape(slice(positions, 1, 1, positions.size(1)), {1, old_side, old_side, width});
  const Tensor resized = permute(resize(permute(patches, {0, 3, 1, 2}), how), {0, 2, 3, 1});
  return concat({slice(positions, 1, 0, 1), reshape(resized, {1, -1, width})}, 1);
}

// As timm's models with registers have it.
void add_position_to_class_token(const Input& input, Model& model, std::vector<std::string>& notes) {
  const Tensor token = model.tensors.require("cls_token");
  const Tensor positions = model.tensors.require("pos_embed");
  const Tensor own = slice(positions, 1, 0, 1);
  if (input.is_zero(own)) return;
  model.tensors.set("cls_token", cast(add(token, own), token.dtype()));
  model.tensors.set(
      "pos_embed",
      concat({fill(positions.dtype(), own.shape(), 0), slice(positions, 1, 1, positions.size(1))}, 1));
  notes.emplace_back(
      "added the class token's position to the token, as timm has it. The way back gives that sum, and a "
      "position of zeros");
}

Tables tables_of_layouts() {
  const Rules refiners, transformers, timm;
  add_refiners_rules(refiners);
  add_transformers_rules(transformers);
  add_timm_rules(timm);
  add_classifier_rules(transformers, timm);
  return {"original", {{"transformers", transformers}, {"refiners", refiners}, {"timm", timm}}};
}

class Dinov2 : public Family {
 public:
  Description describe() const override {
    return {
        .name = "dinov2",
        .version = "1.2.0",
        .summary = "DINOv2 vision transformers of every size, with or without registers and a classifier",
        .layouts = {{"original", ".pth"}, {"refiners"}, {"transformers"}, {"timm"}},
        .options = {{"heads", "the number of attention heads, for the configuration"},
                    {"hidden_act", "the activation, as transformers names it"},
                    {"image_size", "resize the position embeddings for images of this many pixels a side"},
                    {"refiners_version", "0.4 for the names of refiners' release on PyPI"}}};
  }

  Match detect(const Input& input) const override {
    const Fingerprint plain_names =
        is_timms(input) ? as_timm(input) : as_original(input, has_backbone_prefix(input) ? backbone : "");
    return best_of(input, {plain_names, as_refiners(input), as_transformers(input)});
  }

  Plan plan(const Input& input) const override {
    const std::string target = input.target();
    for (const char* head : {"linear_head.weight", "classifier.weight", "head.weight"}) {
      if (target == "refiners" && input.contains(head))
        refuse("refiners has no classifier for ", quote(head),
               ". Give --drop for the head, or another --target");
    }

    const Tables tables = tables_of_layouts();
    Given told_by_shapes;
    if (input.source() == "refiners") told_by_shapes.variants["swiglu"] = is_refiners_swiglu(input);
    if (input.source() == "timm") told_by_shapes.variants["swiglu"] = is_timms_swiglu(input);
    Model model = tables.read(input, released_form(input), told_by_shapes);

    const int64_t patch = model.size(P);
    const int64_t own_size = model.size(G * P);
    const int64_t image_size = input.positive_setting("image_size").value_or(own_size);
    if (image_size % patch != 0)
      refuse("--set image_size=", image_size, ": expected a multiple of the patch size, ", patch);
    std::vector<std::string> notes;
    if (target == "timm" && model.tensors.contains("register_tokens"))
      add_position_to_class_token(input, model, notes);
    if (image_size != own_size) {
      model.tensors.set("pos_embed", resized_positions(model, image_size / patch, target));
      notes.push_back(
          sentence("resized the position embeddings from ", own_size, " to ", image_size, " pixels"));
    }

    Plan plan = tables.write(input, model);
    plan.notes = std::move(notes);
    const bool is_for_0_4 = wants_refiners_0_4(input);
    if (is_for_0_4) plan.tensors.rename(refiners_positions, refiners_0_4_positions);
    if (model.is("classifier") && target == "original")
      put_backbone_under(backbone, linear_head, plan.tensors);
    if (model.is("classifier") && target == "transformers")
      put_backbone_under(model_type(model) + ".", classifier, plan.tensors);
    const ConfigTable table = config_table(input, model, image_size);
    plan.config = configure(table, input, model);
    if (target == "transformers") plan_folder(table, input, model, image_size, plan);
    if (target == "timm") plan.build = timm_build(model, *plan.config);
    if (target == "original") plan.build = original_build(model, *plan.config, image_size);
    if (target == "refiners") {
      plan.build = refiners_build(model, *plan.config, image_size, is_for_0_4);
      for (const std::string& note : refiners_limits(model, is_for_0_4)) plan.notes.push_back(note);
    }
    return plan;
  }
};

}  // namespace
}  // namespace dinov2

WEIGHTPORT_PLUGIN(dinov2::Dinov2)
