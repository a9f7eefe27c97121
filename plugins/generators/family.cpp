#include "generators/family.hpp"

#include <algorithm>
#include <utility>

#include "generators/leftovers.hpp"

namespace weightport::generators {

Generator::Generator(Description description, std::vector<std::string> classes, std::vector<Mark> marks,
                     std::vector<std::string_view> prefixes)
    : description_(std::move(description)),
      classes_(std::move(classes)),
      marks_(std::move(marks)),
      prefixes_(std::move(prefixes)) {
  description_.layouts = {{single_file}, {diffusers}};
}

std::string_view Generator::prefix_of(const Input& input) const {
  const auto found =
      std::ranges::find_if(prefixes_, [&](std::string_view prefix) { return !input.under(prefix).empty(); });
  return found == prefixes_.end() ? "" : *found;
}

void Generator::object_to_other_models(const Input& input, sdk::Fingerprint& found) const {
  for (const std::string_view prefix : std::initializer_list<std::string_view>{
           checkpoint_prefix, "first_stage_model.", "vae.", "text_encoders."}) {
    if (std::ranges::count(prefixes_, prefix) == 0 && !input.under(prefix).empty())
      found.against(sdk::sentence("has another model too, under ", sdk::quote(prefix)));
  }
}

sdk::Match Generator::detect(const Input& input) const {
  const std::string prefix(prefix_of(input));
  std::vector<sdk::Fingerprint> found;
  for (const auto& [layout, name] :
       {std::pair{single_file, &Mark::single_file}, {diffusers, &Mark::diffusers}}) {
    size_t present = 0;
    for (const Mark& mark : marks_) present += input.contains(prefix + std::string(mark.*name)) ? 1 : 0;
    // Many models have one of the marks.
    if (present < 2) continue;
    sdk::Fingerprint& marks = found.emplace_back(input, layout, prefix);
    for (const Mark& mark : marks_) marks.has(mark.*name);
    object_to_other_models(input, marks);
  }
  const auto is_shared = [](const Mark& mark) { return mark.single_file == mark.diffusers; };
  if (found.size() == 2 && std::ranges::all_of(marks_, is_shared) && input.source().empty()) {
    const bool has_class =
        prefix.empty() && input.config_value("config.json", "_class_name") == classes_.front();
    return (has_class ? found.back() : found.front()).match();
  }
  return best_of(input, found);
}

sdk::Plan Generator::plan(const Input& input) const {
  const std::string_view prefix = prefix_of(input);
  Tensors tensors;
  for (const auto& [name, tensor] : input.tensors())
    tensors.add(name.starts_with(prefix) ? name.substr(prefix.size()) : name, tensor);
  drop_leftovers(tensors);

  const sdk::Tables tables(single_file, {{diffusers, rules(input, tensors)}});
  Model model = tables.read(input, tensors);
  Configuration config(input, model, classes_);
  configure(config, input, model);

  sdk::Plan plan = tables.write(input, model);
  plan.config = config.config();
  if (input.target() == diffusers)
    plan.folder = sdk::Folder{.weights = "diffusion_pytorch_model.safetensors"};
  return plan;
}

void add_rule(const Rules& rules, const Module& module) {
  const char* end = module.holds == Holds::weight_and_bias ? ".*"
                    : module.holds == Holds::itself        ? ""
                                                           : ".weight";
  Rules::Names theirs = module.diffusers;
  for (std::string& name : theirs) name += end;
  sdk::Rule rule =
      rules.split(module.single_file + (module.holds == Holds::scale ? ".scale" : end), theirs, module.shape);
  std::vector<Dim> sizes;
  sizes.reserve(module.widths.size());
  for (const int64_t width : module.widths) sizes.push_back(width * Dim("D"));
  rule.sizes(sizes);
  if (module.swapped == Swapped::always) rule.swap_halves();
}

Rules rules_of(const Transformer& transformer, Tensors& tensors) {
  respell(transformer, tensors);
  const Rules rules;
  for (const Module& module : transformer.modules)
    add_rule(module.variant.empty() ? rules : rules.when(module.variant), module);
  return rules;
}

void respell(const Transformer& transformer, Tensors& tensors) {
  for (const Module& module : transformer.modules) {
    if (module.holds != Holds::scale && module.holds != Holds::itself) continue;
    const std::string& path = module.single_file;
    const std::string end = path.substr(path.find('}') + 1) + (module.holds == Holds::scale ? ".weight" : "");
    const std::string start = path.substr(0, path.find('{'));
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors) {
      if (name.starts_with(start) && name.ends_with(end)) names.push_back(name);
    }
    for (const std::string& name : names) {
      const sdk::Tensor tensor = tensors.require(name);
      sdk::Shape shape = tensor.shape();
      shape.insert(shape.begin(), 1);
      if (module.holds == Holds::scale) {
        tensors.rename(name, name.substr(0, name.rfind('.')) + ".scale");
      } else if (shape.size() == module.shape.axes().size()) {
        tensors.set(name, reshape(tensor, shape));  // ggml leaves out a first axis of length 1.
      }
    }
  }
}

bool has_released_width(const Transformer& transformer, const Model& model) {
  return std::ranges::count(transformer.released_widths, model.size(Dim("D"))) > 0;
}

int64_t heads_of(const Model& model) {
  const int64_t width = model.size(Dim("D"));
  const int64_t head = model.size(Dim("H"));
  if (width % head != 0)
    sdk::refuse("its queries' norms have ", head, " channels, which do not divide ", width);
  return width / head;
}

}  // namespace weightport::generators
