// Low-rank adapters for Stable Diffusion: as sd-scripts trains them, and as diffusers loads them.
#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <weightport/sdk.hpp>

#include "lora/adapter.hpp"
#include "lora/header.hpp"

namespace lora {
namespace {

// An adapter shows itself in its first few names, which spares reading all of a large model's.
const char* find_adapter_tensor(const Input& input, std::initializer_list<std::string_view> prefixes,
                                const Suffixes& suffixes) {
  constexpr size_t few = 8;
  for (const std::string_view prefix : prefixes) {
    const auto tensors = input.under(prefix);
    for (const weightport_tensor_info& tensor : tensors.first(std::min(tensors.size(), few))) {
      const std::string_view name = tensor.name;
      if (name.ends_with(suffixes.down) || name.ends_with(suffixes.up) || look_alike(name))
        return tensor.name;
    }
  }
  return nullptr;
}

Match match(const Input& input, const std::string& layout, const char* evidence) {
  if (evidence == nullptr || (!input.source().empty() && input.source() != layout)) return {};
  Match found{.score = 1, .layout = layout, .evidence = {"has " + quote(evidence)}};
  for (const weightport_tensor_info& tensor : input.under("")) {
    if (const auto meaning = look_alike(tensor.name)) {
      constexpr double near_miss = 0.6;
      found.score = near_miss;
      found.against = {sentence("has ", quote(tensor.name), ": ", *meaning)};
      return found;
    }
  }
  const bool has_unet = !input.under("lora_unet_").empty() || !input.under("unet.").empty();
  const bool has_text = !input.under("lora_te").empty() || !input.under("text_encoder").empty();
  found.variant = has_unet && has_text ? "UNet and text encoder" : has_unet ? "UNet" : "text encoder";
  return found;
}

constexpr const char* how_to_widen = "Widen the file first, with --target kohya --dtype f32";

double scale_of(const Input& input, const Update& update) {
  const double alpha = update.alpha ? input.read(*update.alpha).at(0) : 0;
  if (update.alpha && !std::isfinite(alpha)) refuse(quote(update.alpha->name()), " is not a finite number");
  return alpha == 0 ? 1 : alpha / static_cast<double>(update.rank());
}

Tensor scaled(const Tensor& up, double scale) {
  if (scale == 1) return up;
  if (up.dtype().starts_with("F8")) {
    refuse(quote(up.name()), " is ", up.dtype(), ", too coarse to be scaled by alpha / rank. ", how_to_widen);
  }
  const Json arguments{{"by", scale}, {"name", up.name()}, {"is_half", up.dtype() == "F16"}};
  return cast(custom("scale", {cast(up, "F32")}, "F32", up.shape(), arguments), up.dtype());
}

Plan to_diffusers(const Input& input, const Adapter& adapter) {
  // Trained values are near 1e-3, and F16 starts to lose digits at 6e-5.
  constexpr double least_safe_scale = 1.0 / 16;
  Plan plan;
  for (const auto& [module, update] : adapter) {
    const std::string name = sentence(module.component, ".", module.path);
    const double scale = scale_of(input, update);
    plan.tensors.add(sentence(name, diffusers_suffixes.down), update.down);
    plan.tensors.add(sentence(name, diffusers_suffixes.up), scaled(update.up, scale));
    if (update.alpha) plan.tensors.drop(*update.alpha, "alpha / rank is multiplied into lora_B");
    if (plan.notes.empty() && update.up.dtype() == "F16" && std::abs(scale) < least_safe_scale) {
      plan.notes.push_back(sentence("alpha / rank = ", scale, " costs the small values of ",
                                    quote(update.up.name()), " and its like some digits in F16. ",
                                    how_to_widen, ", to keep them"));
    }
  }
  return plan;
}

Tensors to_kohya(const Input& input, const Adapter& adapter) {
  const Json header = read_header(input);
  const bool is_sdxl = std::any_of(adapter.begin(), adapter.end(),
                                   [](const auto& each) { return is_only_in_sdxl(each.first); });
  std::map<std::string, Alphas> alphas;
  Tensors out;
  for (const auto& [module, update] : adapter) {
    const std::string name = kohya_name(module, is_sdxl);
    const Alphas& component = alphas.try_emplace(module.component, header, module.component).first->second;
    out.add(sentence(name, kohya_suffixes.down), update.down);
    out.add(sentence(name, kohya_suffixes.up), update.up);
    out.add(sentence(name, kohya_suffixes.alpha), fill("F32", {}, component.of(module.path, update.rank()),
                                                       "this alpha keeps the adapter's strength"));
  }
  return out;
}

class Lora : public Family {
 public:
  Description describe() const override {
    return {.name = "lora",
            .version = "1.0.0",
            .summary = "LoRA adapters for Stable Diffusion 1, 2 and XL",
            .layouts = {{"kohya"}, {"diffusers"}}};
  }

  Match detect(const Input& input) const override {
    Match kohya =
        match(input, "kohya", find_adapter_tensor(input, {"lora_unet_", "lora_te"}, kohya_suffixes));
    if (kohya.score > 0) return kohya;
    return match(input, "diffusers",
                 find_adapter_tensor(input, {"unet.", "text_encoder", "transformer."}, diffusers_suffixes));
  }

  Plan plan(const Input& input) const override {
    const Adapter adapter = read_adapter(input);
    const bool is_same = input.source() == input.target();
    Plan plan;
    if (input.target() == "kohya") {
      plan.tensors = is_same ? input.tensors() : to_kohya(input, adapter);
      plan.metadata[header_key] = std::nullopt;
      plan.build =
          "sd-scripts' networks.lora.create_network_from_weights, which reads the sizes from this file";
    } else {
      plan = is_same ? Plan{.tensors = input.tensors()} : to_diffusers(input, adapter);
      if (!is_same || input.metadata(header_key).is_null()) plan.metadata[header_key] = header_of(adapter);
      plan.folder = Folder{.weights = "pytorch_lora_weights.safetensors", .shards = false};
      if (has_mixed_ranks(adapter)) {
        plan.notes.push_back(sentence("the ranks are mixed, so diffusers needs the ", header_key,
                                      " entry, which only a .safetensors file can hold"));
      }
    }
    if (!is_same) {
      // sd-scripts' hashes of the tensors, by which other tools would take this file for the input.
      for (const char* key : {"sshs_model_hash", "sshs_legacy_hash"}) plan.metadata[key] = std::nullopt;
    }
    return plan;
  }

  void convert(const Step& step) const override {
    if (step.name() != "scale") return Family::convert(step);
    const Json& by = member(step.arguments(), "by");
    const auto in = step.input<float>(0);
    const auto out = step.output<float>();
    if (!by.is_number() || in.size() != out.size())
      refuse("'scale' needs a number 'by', and keeps its input's size");
    const auto scale = by.get<float>();
    const bool is_half = member(step.arguments(), "is_half") == true;
    constexpr float rounds_to_half_infinity = 65520;
    const float too_large = is_half ? rounds_to_half_infinity : std::numeric_limits<float>::infinity();
    for (size_t i = 0; i < in.size(); ++i) {
      out[i] = in[i] * scale;
      if (!std::isfinite(in[i]) || std::abs(out[i]) < too_large) continue;
      refuse(member(step.arguments(), "name").dump(), " has ", in[i], ", which times alpha / rank = ", scale,
             " is too large for its type", is_half ? sentence(". ", how_to_widen) : "");
    }
  }
};

}  // namespace
}  // namespace lora

WEIGHTPORT_PLUGIN(lora::Lora)
