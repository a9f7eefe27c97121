// Low-rank adapters for Stable Diffusion: as sd-scripts trains them, and as diffusers loads them.
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk.hpp>

#include "lora/kohya.hpp"
#include "lora/peft_config.hpp"
#include "lora/scaling.hpp"

namespace lora {
namespace {

// How the names of one layout's UNet and text encoders start.
struct Starts {
  std::vector<std::string> unet;
  std::vector<std::string> text;
};

Starts starts_of(std::string_view layout) {
  if (layout == "kohya") return {{"lora_unet_"}, {"lora_te"}};
  Starts starts;
  for (const std::string_view wrapper : {std::string_view(), peft_prefix}) {
    for (const char* start : {"unet.", "down_blocks.", "mid_block.", "up_blocks.", "conv_in.", "conv_out.",
                              "time_embedding.", "add_embedding."}) {
      starts.unet.push_back(sentence(wrapper, start));
    }
    starts.text.push_back(sentence(wrapper, "text_encoder"));
  }
  return starts;
}

// An adapter shows itself in its first few names, which spares reading all of a large model's.
const char* find_adapter_tensor(const Input& input, const std::vector<std::string>& starts,
                                std::string_view layout) {
  constexpr size_t few = 8;
  for (const std::string& start : starts) {
    const auto tensors = input.under(start);
    for (const weightport_tensor_info& tensor : tensors.first(std::min(tensors.size(), few))) {
      if (spelling_in(tensor.name, layout) != nullptr || look_alike(tensor.name)) return tensor.name;
    }
  }
  return nullptr;
}

Match match(const Input& input, const std::string& layout) {
  const Starts starts = starts_of(layout);
  const char* in_unet = find_adapter_tensor(input, starts.unet, layout);
  const char* in_text = find_adapter_tensor(input, starts.text, layout);
  const char* evidence = in_unet != nullptr ? in_unet : in_text;
  if (evidence == nullptr && layout == "diffusers")
    evidence = find_adapter_tensor(input, {"transformer."}, layout);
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
  found.variant = in_text == nullptr ? "UNet" : in_unet == nullptr ? "text encoder" : "UNet and text encoder";
  return found;
}

void add_diffusers_pair(const Module& module, const Tensor& down, const Tensor& up, Plan& plan) {
  plan.tensors.add(sentence(diffusers_name(module), diffusers_spellings.front().down), down);
  plan.tensors.add(sentence(diffusers_name(module), diffusers_spellings.front().up), up);
}

void set_header(const Adapter& adapter, const Alphas& alphas, Plan& plan) {
  plan.metadata[header_key] = header_of(adapter, alphas);
  if (alphas != full_strength(adapter)) {
    plan.metadata_needed = {header_key, "only it gives diffusers the adapter's strength (its alpha)"};
  } else if (has_mixed_ranks(adapter)) {
    plan.metadata_needed = {header_key,
                            "the ranks are mixed, and without it diffusers scales most modules wrongly"};
  }
}

void kohya_to_diffusers(const Input& input, const Adapter& adapter, Plan& plan) {
  size_t widened = 0;
  for (const auto& [module, update] : adapter) {
    const double scale = scale_of(input, update);
    const bool widens = needs_widening(input, update.up, scale);
    widened += widens ? 1 : 0;
    add_diffusers_pair(module, update.down, scaled(update.up, scale, widens ? "F32" : update.up.dtype()),
                       plan);
    if (update.alpha) plan.tensors.drop(*update.alpha, "alpha / rank is multiplied into lora_B");
  }
  if (widened > 0) {
    plan.notes.push_back(
        sentence("lora_B is F32 in ", widened, " of ", adapter.size(),
                 " modules, whose own dtype would lose digits when multiplied by alpha / rank"));
  }
  set_header(adapter, full_strength(adapter), plan);
}

// A header that already goes with the names that are written is kept as it is, whatever it says.
bool keeps_its_header(const Input& input, const Adapter& adapter) {
  const Json header = read_header(input);
  return header.is_object() && !input.setting<std::string>("lora_alpha") &&
         std::ranges::all_of(adapter, [&](const auto& each) {
           const auto& [module, update] = each;
           return update.down.name() == sentence(diffusers_name(module), diffusers_spellings.front().down) &&
                  header.contains(module.component + ".r");
         });
}

// Whether the tensors would mean the same with no header.
bool is_plain_without_header(const Input& input, const Adapter& adapter) {
  try {
    Plan trial;
    const bool is_at_full_strength = read_alphas(input, adapter, trial) == full_strength(adapter);
    return is_at_full_strength && trial.inexact.empty() && !has_mixed_ranks(adapter);
  } catch (const Refusal&) {
    return false;
  }
}

void diffusers_to_diffusers(const Input& input, const Adapter& adapter, Plan& plan) {
  for (const auto& [module, update] : adapter) add_diffusers_pair(module, update.down, update.up, plan);
  if (!keeps_its_header(input, adapter)) {
    set_header(adapter, read_alphas(input, adapter, plan), plan);
  } else if (!is_plain_without_header(input, adapter)) {
    plan.metadata_needed = {header_key, "only it gives diffusers each module's strength (its alpha)"};
  }
}

class Lora : public Family {
 public:
  Description describe() const override {
    return {
        .name = "lora",
        .version = "1.1.0",
        .summary = "LoRA adapters for Stable Diffusion 1, 2 and XL",
        .layouts = {{"kohya"}, {"diffusers"}},
        .options = {{"lora_alpha", "the alpha of an adapter in diffusers' layout, as in adapter_config.json"},
                    {"model", "sd1, sd2 or sdxl, where the adapter's layers do not tell"}}};
  }

  Match detect(const Input& input) const override {
    Match kohya = match(input, "kohya");
    return kohya.score > 0 ? kohya : match(input, "diffusers");
  }

  Plan plan(const Input& input) const override {
    const Adapter adapter = read_adapter(input);
    const bool is_same = input.source() == input.target();
    Plan plan;
    if (input.target() == "kohya") {
      if (is_same) {
        plan.tensors = kohya_as_it_is(input);
      } else {
        add_kohya_tensors(input, adapter, read_alphas(input, adapter, plan), plan);
      }
      plan.metadata[header_key] = std::nullopt;
      plan.folder = Folder{.shards = false};
      plan.build =
          "sd-scripts' networks.lora.create_network_from_weights, which reads the sizes from this file";
    } else {
      (is_same ? diffusers_to_diffusers : kohya_to_diffusers)(input, adapter, plan);
      plan.folder = Folder{.weights = "pytorch_lora_weights.safetensors", .shards = false};
    }
    if (!is_same) {
      // What sd-scripts says of its own tensors. By the hashes, other tools would take this file for the
      // input.
      for (const char* key :
           {"sshs_model_hash", "sshs_legacy_hash", "modelspec.hash_sha256", "ss_network_alpha"}) {
        plan.metadata[key] = std::nullopt;
      }
    }
    return plan;
  }

  void convert(const Step& step) const override {
    if (step.name() != "scale") return Family::convert(step);
    run_scale_step(step);
  }
};

}  // namespace
}  // namespace lora

WEIGHTPORT_PLUGIN(lora::Lora)
