#include "lora/placing.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "diffusers/checkpoint.hpp"

namespace lora {
namespace {

using NamesByComponent = std::map<std::string, std::map<std::string, std::string>>;

// Where a single file keeps each model.
constexpr auto checkpoint_prefixes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {diffusers::denoiser_prefix, denoiser},
    {diffusers::controlnet_prefix, "controlnet"},
    {diffusers::vae_prefix, "vae"},
    {diffusers::flux_vae_prefix, "vae"},
    {diffusers::sd1_clip_prefix, "text_encoder"},
    {diffusers::sd2_clip_prefix, "text_encoder"},
    {diffusers::xl_clip_l_prefix, "text_encoder"},
    {diffusers::refiner_clip_prefix, "text_encoder_2"},
    {diffusers::xl_clip_g_prefix, "text_encoder_2"},
    {diffusers::clip_l_prefix, "text_encoder"},
    {diffusers::clip_g_prefix, "text_encoder_2"},
    {diffusers::t5_prefix, "text_encoder_3"},
});

// Only the call for a pipeline's last encoder can see that this is no T5.
constexpr const char* lacking_t5 = "T5 encoder";

std::string component_for_folder(const std::string& folder) {
  return folder == "unet" || folder == "transformer" ? std::string(denoiser) : folder;
}

NamesByComponent names_by_component(const Base& base) {
  NamesByComponent sorted;
  for (const auto& [stored, tensor] : base.tensors) {
    std::string_view name = stored;
    std::string component = component_for_folder(base.component);
    for (const auto& [prefix, owner] : checkpoint_prefixes) {
      if (!take(name, prefix)) continue;
      if (component.empty()) component = owner;
      break;
    }
    sorted[component].emplace(name, stored);
  }
  return sorted;
}

// Which of an adapter's CLIPs a lone one is.
std::string which_clip(const BaseModel& model, const Input& adapter, const Updates& updates) {
  const std::vector<Piece> norm = model.find("text_model.final_layer_norm");
  const int64_t width = norm.empty() ? 0 : norm.front().rows;
  std::set<std::string_view> named;
  std::set<std::string_view> as_wide;
  for (const Update& update : updates.modules) {
    const Stem stem = parse_stem(update.stem);
    if (!stem.is_text() || !clip().find(stem.path)) continue;
    named.insert(stem.component);
    const std::optional<Tensor> down = update.find(Role::down);
    if (down && down->rank() == 2 && down->size(1) == width && !stem.path.ends_with("fc2"))
      as_wide.insert(stem.component);
  }
  if (!named.contains("text_encoder_2") || model.find("text_projection").empty()) return "text_encoder";
  if (as_wide.size() == 1) return std::string(*as_wide.begin());
  constexpr int64_t width_of_clip_l = 768;
  constexpr int64_t width_of_clip_g = 1280;
  const Json& activation = member(adapter.base_config("config.json"), "hidden_act");
  if (width == width_of_clip_l || activation == "quick_gelu") return "text_encoder";
  if (width == width_of_clip_g || activation == "gelu" || named.size() == 1) return "text_encoder_2";
  refuse("it adapts two CLIPs, and the base may be either. Merge it into the whole pipeline");
}

// Of a model that has no prefix and no folder's name.
std::string lone_component(const BaseModel& model, const std::map<std::string, std::string>& names,
                           const Input& adapter, const Updates& updates) {
  if (model.architecture() == nullptr) {
    for (const Update& update : updates.modules) {
      const Stem stem = parse_stem(update.stem);
      if (stem.is_text() && !stem.is_pefts && !model.find(stem.path).empty())
        return std::string(stem.component);
    }
    return "";
  }
  if (model.architecture() == &clip()) return which_clip(model, adapter, updates);
  if (model.architecture() == &t5()) return "text_encoder_3";
  // It has the paths of the model that it steers, and loaders give it none of that model's adapters.
  const bool is_controlnet = std::ranges::any_of(names, [](const auto& each) {
    return each.first.starts_with("controlnet_") || each.first.starts_with("input_hint_block.");
  });
  return is_controlnet ? "controlnet" : std::string(denoiser);
}

}  // namespace

Placer::Placer(const Input& adapter, const Updates& updates, const Base& base) {
  const NamesByComponent sorted = names_by_component(base);
  for (const auto& [component, names] : sorted) {
    BaseModel model(base.tensors, names);
    const std::string name = component.empty() ? lone_component(model, names, adapter, updates) : component;
    // Beside a checkpoint's models, what has no prefix is usually its schedule and other strays.
    if (component.empty() && sorted.size() > 1 && (name.empty() || sorted.contains(name))) continue;
    models_.emplace(name, std::move(model));
    components_.insert(name);
  }
  if (base.component.empty()) {
    std::map<std::string, std::string> names;
    for (const auto& [name, tensor] : base.tensors) names.emplace(name, name);
    whole_.emplace(base.tensors, names);
    return;
  }
  for (const std::string& folder : base.components) components_.insert(component_for_folder(folder));
  reports_ = base.components.empty() || base.component == base.components.front();
}

std::string Placer::component_of(const Stem& stem) const {
  // T5 is a pipeline's last encoder, whichever number that and the adapter give it.
  if (stem.is_text() && t5().find(stem.path)) {
    for (const char* encoder : {"text_encoder_3", "text_encoder_2", "text_encoder"}) {
      if (!components_.contains(encoder)) continue;
      const auto here = models_.find(encoder);
      return here == models_.end() || here->second.architecture() != &clip() ? encoder : lacking_t5;
    }
  }
  if (stem.component.empty() && components_.size() == 1) return *components_.begin();
  return std::string(stem.component.empty() ? denoiser : stem.component);
}

std::optional<Placement> Placer::find(const std::string& stem) const {
  const Stem parsed = parse_stem(stem);
  Placement placement{.component = component_of(parsed)};
  std::string_view unwrapped = stem;
  take(unwrapped, peft_prefix);
  if (whole_) placement.pieces = whole_->find_literally(unwrapped);
  if (!placement.pieces.empty()) return placement;

  // A model that is not a generator's may be any denoiser, or hold what PEFT saw under such a prefix.
  const bool may_be_any = models_.contains("") && (!parsed.is_text() || parsed.is_pefts);
  const auto model = models_.find(may_be_any ? "" : placement.component);
  if (model == models_.end()) {
    placement.is_elsewhere =
        components_.contains(placement.component) || (!reports_ && placement.component != lacking_t5);
    return placement;
  }
  placement.pieces = model->second.find(parsed.path);
  return placement.pieces.empty() ? std::nullopt : std::optional(placement);
}

Placement Placer::place(const Update& update) {
  const std::optional<Placement> placement = find(update.stem);
  if (!placement) refuse(quote(update.name()), " is for a module that the base does not have");
  if (update.tensors.size() == 1 && update.has(Role::diff_b)) return *placement;
  for (const Piece& piece : placement->pieces) {
    for (auto [each, end] = taken_.equal_range(piece.weight); each != end; ++each) {
      const auto& [other, by] = each->second;
      if (other.first_row < piece.first_row + piece.rows && piece.first_row < other.first_row + other.rows)
        refuse(quote(by), " and ", quote(update.name()), " are for the same module");
    }
    taken_.emplace(piece.weight, Taken{piece, update.name()});
  }
  return *placement;
}

}  // namespace lora
