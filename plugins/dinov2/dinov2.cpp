#include "dinov2/build.hpp"
#include "dinov2/config.hpp"
#include "dinov2/rules.hpp"

namespace dinov2 {
namespace {

const std::string backbone = "backbone.";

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

// A training checkpoint: the backbone, and beside it nothing but the heads that only training uses.
bool is_from_training(const Input& input) {
  const size_t inside = input.under(backbone).size();
  return inside > 0 &&
         inside + input.under("dino_head.").size() + input.under("ibot_head.").size() == input.size();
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
  if (input.source() != "original") {
    Tensors tensors = input.tensors();
    tensors.rename(refiners_0_4_positions, refiners_positions);
    return tensors;
  }
  const std::string prefix = is_from_training(input) ? backbone : "";
  Tensors tensors;
  for (const auto& [name, tensor] : input.tensors()) {
    if (name.starts_with(prefix)) {
      tensors.add(without_chunk(name.substr(prefix.size())), tensor);
    } else {
      tensors.drop(tensor, "a head that only training uses");
    }
  }
  return tensors;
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
  return marks;
}

Fingerprint as_transformers(const Input& input) {
  Fingerprint marks = transformers_marks(input, "transformers", "");
  if (marks.find("embeddings.register_tokens")) marks.variant("registers");
  return marks;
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

// Interpolates as the target's own code does for an image of another size: with antialiasing where there are
// registers, and otherwise, in the original alone, with scale factors that are a little too large.
Tensor resized_positions(const Model& model, int64_t side, const std::string& target) {
  constexpr double original_offset = 0.1;
  const Tensor positions = model.tensors.require("pos_embed");
  const int64_t old_side = model.size(G);
  const int64_t width = model.size(D);
  Resize how{.size = {side, side}, .antialias = model.tensors.contains("register_tokens")};
  if (target == "original" && !how.antialias) {
    const double scale = (static_cast<double>(side) + original_offset) / static_cast<double>(old_side);
    how.scales = {scale, scale};
  }
  const Tensor patches = reshape(slice(positions, 1, 1, positions.size(1)), {1, old_side, old_side, width});
  const Tensor resized = permute(resize(permute(patches, {0, 3, 1, 2}), how), {0, 2, 3, 1});
  return concat({slice(positions, 1, 0, 1), reshape(resized, {1, -1, width})}, 1);
}

class Dinov2 : public Family {
 public:
  Description describe() const override {
    return {
        .name = "dinov2",
        .version = "1.1.0",
        .summary = "DINOv2 vision transformers of every size, with or without registers",
        .layouts = {{"original", ".pth"}, {"refiners"}, {"transformers"}},
        .options = {{"heads", "the number of attention heads, for the configuration"},
                    {"image_size", "resize the position embeddings for images of this many pixels a side"},
                    {"refiners_version", "0.4 for the names of refiners' release on PyPI"}}};
  }

  Match detect(const Input& input) const override {
    const Fingerprint original = is_from_training(input)
                                     ? as_original(input, backbone).variant("training checkpoint")
                                     : as_original(input, "");
    return best_of(input, {original, as_refiners(input), as_transformers(input)});
  }

  Plan plan(const Input& input) const override {
    const Rules refiners, transformers;
    add_refiners_rules(refiners);
    add_transformers_rules(transformers);
    const Tables tables("original", {{"refiners", refiners}, {"transformers", transformers}});

    Given told_by_shapes;
    if (input.source() == "refiners") told_by_shapes.variants["swiglu"] = is_refiners_swiglu(input);
    Model model = tables.read(input, released_form(input), told_by_shapes);

    const std::string target = input.target();
    const int64_t patch = model.size(P);
    const int64_t own_size = model.size(G * P);
    const int64_t image_size = input.positive_setting("image_size").value_or(own_size);
    if (image_size % patch != 0)
      refuse("--set image_size=", image_size, ": expected a multiple of the patch size, ", patch);
    if (image_size != own_size)
      model.tensors.set("pos_embed", resized_positions(model, image_size / patch, target));

    Plan plan = tables.write(input, model);
    if (image_size != own_size) {
      plan.notes.push_back(
          sentence("resized the position embeddings from ", own_size, " to ", image_size, " pixels"));
    }
    const bool is_for_0_4 = wants_refiners_0_4(input);
    if (is_for_0_4) plan.tensors.rename(refiners_positions, refiners_0_4_positions);
    plan.config = configure(config_table(input, model, image_size), input, model);
    if (target == "transformers") plan_folder(model, image_size, plan);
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
