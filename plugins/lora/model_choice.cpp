#include "lora/model_choice.hpp"

#include <algorithm>
#include <array>

#include "lora/strength.hpp"

namespace lora {
namespace {

using Models = std::vector<const Architecture*>;
using Symbols = std::map<std::string, int64_t>;

struct Facts {
  std::string_view name;
  std::string_view class_name;
  int clips = 0;
  std::string_view t5{};    // its component, where adapters for it are in use
  int64_t most_blocks = 0;  // of its releases' joint blocks, where that tells it from another's
  int64_t mlp_ratio = 0;    // the same
};

constexpr auto model_facts = std::to_array<Facts>({
    {"unet", "UNet", 2},
    {"sd3", "SD3Transformer2DModel", 2, "text_encoder_3"},
    {"flux1", "FluxTransformer2DModel", 1, "text_encoder_2", 19},
    {"flux2", "Flux2Transformer2DModel", 0, "", 8, 3},
    {"wan", "WanTransformer3DModel"},
    {"qwen-image", "QwenImageTransformer2DModel"},
    {"z-image", "ZImageTransformer2DModel"},
});

const Facts& facts_of(const Architecture& model) {
  return *std::ranges::find(model_facts, model.name(), &Facts::name);
}

std::string names_of(const Models& models) {
  std::string names;
  for (const Architecture* model : models)
    names += sentence(names.empty() ? "" : model == models.back() ? " or " : ", ", model->name());
  return names;
}

// Those that --set and PEFT's record of the model's class leave.
Models allowed_models(const Input& input, const std::vector<Entry>& entries) {
  Models models;
  for (const Architecture& model : denoisers()) models.push_back(&model);
  if (const std::optional<std::string> name = input.setting<std::string>("model")) {
    const bool is_sd = name == "sd1" || name == "sd2" || name == "sdxl";
    const Models transformers(models.begin() + 1, models.end());
    std::erase_if(models,
                  [&](auto* model) { return model->is_transformer() ? model->name() != name : !is_sd; });
    if (models.empty()) refuse("--set model=", *name, ": expected sd1, sd2, sdxl, ", names_of(transformers));
    return models;
  }
  // A ControlNet has the paths of the model that it steers.
  if (entries.empty() || !entries.front().stem.prefix.empty()) return models;
  Strengths strengths(input);
  const PeftConfig& config = strengths.config_of(entries.front().update);
  const Json& stated = member(member(config.values, "auto_mapping"), "base_model_class");
  if (!stated.is_string()) return models;
  std::erase_if(models, [&](auto* model) {
    return stated.get<std::string>().find(facts_of(*model).class_name) == std::string::npos;
  });
  if (models.empty())
    refuse_key(config, "auto_mapping",
               " says that the adapter is for a " + stated.dump() + ", which has no other layout");
  return models;
}

Models with_every_module(const Models& models, const std::vector<Entry>& entries) {
  Models complete;
  const Architecture* nearest = models.front();
  std::ptrdiff_t most = 0;
  for (const Architecture* model : models) {
    const auto known = std::ranges::count_if(
        entries, [&](const Entry& entry) { return locate(*model, entry.stem).has_value(); });
    if (known == std::ssize(entries)) complete.push_back(model);
    if (known <= most) continue;
    nearest = model;
    most = known;
  }
  if (!complete.empty()) return complete;
  const Entry& stray =
      *std::ranges::find_if(entries, [&](const Entry& entry) { return !locate(*nearest, entry.stem); });
  const std::string model = most == 0 && models.size() > 1 ? "any model that is known"
                            : nearest->is_transformer()    ? nearest->name()
                                                           : "Stable Diffusion";
  refuse("no rule accounts for ", quote(stray.update.name()),
         ": it is in no linear or convolutional layer of ", model,
         ". --drop PATTERN converts the adapter without it");
}

// Nothing if it has another symbol, or may be any size.
std::optional<int64_t> value_of(const Dim& dim, const Symbols& symbols) {
  if (dim.form().terms.empty()) return std::nullopt;
  int64_t sum = 0;
  for (const detail::Term& term : dim.form().terms) {
    int64_t product = term.factor;
    for (const std::string& symbol : term.symbols) {
      if (!symbols.contains(symbol)) return std::nullopt;
      product = detail::capped_product(product, symbols.at(symbol));
    }
    sum = detail::capped_sum(sum, product);
  }
  return sum / dim.form().divisor;
}

// The sizes that the adapter shows, each with what the model's table says of it.
std::vector<std::pair<const Dim*, int64_t>> shown_sizes(const Architecture& model,
                                                        const std::vector<Entry>& entries) {
  std::vector<std::pair<const Dim*, int64_t>> sizes;
  for (const Entry& entry : entries) {
    if (entry.stem.is_text()) continue;
    const Layer layer = model.find(entry.stem.path).value();
    const std::vector<Dim>& axes = layer.row->shape.axes();
    if (!layer.part) sizes.emplace_back(axes.data(), entry.pair.up.size(0));
    sizes.emplace_back(&axes[1], entry.pair.down.size(1));
  }
  return sizes;
}

bool fits_sizes(const std::vector<std::pair<const Dim*, int64_t>>& sizes, const Symbols& symbols) {
  return std::ranges::all_of(sizes, [&](const auto& each) {
    return value_of(*each.first, symbols).value_or(each.second) == each.second;
  });
}

bool fits_some_width(const Architecture& model, const std::vector<Entry>& entries) {
  const auto sizes = shown_sizes(model, entries);
  for (const auto& [dim, size] : sizes) {
    const std::optional<int64_t> multiple = value_of(*dim, {{"D", 1}});
    if (multiple && value_of(*dim, {{"D", 0}}) == 0) return fits_sizes(sizes, {{"D", size / *multiple}});
  }
  return true;
}

bool fits_a_release(const Architecture& model, const std::vector<Entry>& entries) {
  const Facts& facts = facts_of(model);
  const bool is_deeper =
      facts.most_blocks > 0 && std::ranges::any_of(entries, [&](const Entry& entry) {
        const std::optional<Layer> layer = model.find(entry.stem.path);
        std::string_view path = layer ? std::string_view(layer->single_file) : "";
        return take(path, "double_blocks.") && std::stoi(std::string(path)) >= facts.most_blocks;
      });
  const auto sizes = shown_sizes(model, entries);
  return !is_deeper && std::ranges::any_of(model.released_widths(), [&](int64_t width) {
    Symbols symbols{{"D", width}};
    if (facts.mlp_ratio > 0) symbols["F"] = facts.mlp_ratio * width;
    return fits_sizes(sizes, symbols);
  });
}

// All that the output takes from the choice of a model.
std::string outcome_for(const Architecture& model, const std::vector<Entry>& entries, bool to_diffusers) {
  std::string outcome;
  for (const Entry& entry : entries) {
    const auto [component, layer] = locate(model, entry.stem).value();
    if (to_diffusers) {
      for (const std::string& path : layer.covered()) outcome += sentence(component, ".", path, " ");
    } else {
      outcome += sentence(layer.single_file, " ");
    }
    if (layer.is_single_file_name == to_diffusers &&
        layer.has_swapped_halves(entry.pair.up.size(0), entry.pair.down.size(1)))
      outcome += "swapped ";
  }
  return outcome;
}

}  // namespace

std::optional<std::pair<std::string, Layer>> locate(const Architecture& model, const Stem& stem) {
  const Facts& facts = facts_of(model);
  std::string component(stem.component);
  std::optional<Layer> layer;
  if (component.empty() || component == denoiser) {
    component = model.is_transformer() ? "transformer" : "unet";
    layer = model.find(stem.path);
  } else if ((component == "text_encoder" && facts.clips > 0) ||
             (component == "text_encoder_2" && facts.clips > 1)) {
    layer = clip().find(stem.path);
  } else if (!facts.t5.empty() && (component == facts.t5 || component == "text_encoder_3")) {
    // sd-scripts makes T5 the third encoder in Flux.1 too.
    component = facts.t5;
    layer = t5().find(stem.path);
  }
  if (!layer || !layer->is_matrix()) return std::nullopt;
  return std::pair(std::move(component), std::move(*layer));
}

const Architecture* choose_model(const Input& input, const std::vector<Entry>& entries, Plan& plan) {
  Models models = with_every_module(allowed_models(input, entries), entries);
  // CLIPs alone are named as Stable Diffusion's are.
  if (models.front() == &unet()) return &unet();
  for (const auto fits : {fits_some_width, fits_a_release}) {
    Models fitting = models;
    std::erase_if(fitting, [&](auto* model) { return !fits(*model, entries); });
    if (!fitting.empty()) models = std::move(fitting);
  }
  const bool to_diffusers = input.target() == "diffusers";
  const std::string first = outcome_for(*models.front(), entries, to_diffusers);
  if (std::ranges::all_of(models,
                          [&](auto* model) { return outcome_for(*model, entries, to_diffusers) == first; }))
    return models.front();
  plan.needs.push_back(
      {"model", names_of(models) + ": each has every layer of this adapter, under other names"});
  return nullptr;
}

}  // namespace lora
