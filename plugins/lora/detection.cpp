#include "lora/detection.hpp"

#include <algorithm>
#include <set>

#include "lora/paths.hpp"
#include "lora/stems.hpp"

namespace lora {
namespace {

constexpr double near_miss = 0.6;

// An adapter shows itself in its first few names, which spares reading all of a large model's.
bool looks_like_an_adapter(const Input& input) {
  constexpr size_t few = 8;
  for (const char* start :
       {"", "lora_", "lycoris_", "diffusion_model.", "transformer.", "unet.", "text_encoder",
        "base_model.model.", "down_blocks.", "mid_block.", "up_blocks."}) {
    const auto tensors = input.under(start);
    for (const weightport_tensor_info& tensor : tensors.first(std::min(tensors.size(), few))) {
      const std::optional<SplitName> split = split_name(tensor.name);
      if (split && split->role != Role::alpha) return true;
    }
  }
  return false;
}

// PEFT's prefix, `transformer.` and none at all are also those of language models' adapters.
bool is_a_generators(const Stem& stem) {
  if (!stem.prefix.empty() && stem.prefix != "transformer.") return true;
  return std::ranges::any_of(denoisers(),
                             [&](const Architecture& each) { return each.find(stem.path).has_value(); });
}

// What the names show.
struct Sighting {
  size_t ours = 0;
  size_t foreign = 0;
  std::string first_of_ours{};
  std::string first_foreign{};
  std::string other_kind{};  // as an objection
  std::set<std::string_view> layouts{};
  bool has_transformer_prefix = false;
  bool has_text = false;
  bool has_unet = false;
  bool has_transformer = false;
};

Sighting look_at_names(const Input& input) {
  Sighting seen;
  for (const weightport_tensor_info& tensor : input.under("")) {
    const std::optional<SplitName> split = split_name(tensor.name);
    if (!split || split->role == Role::alpha) continue;
    const Stem stem = parse_stem(split->stem);
    seen.has_transformer_prefix |= stem.prefix == "transformer." && !stem.is_pefts;
    if (!is_a_generators(stem)) {
      if (seen.foreign++ == 0) seen.first_foreign = tensor.name;
      continue;
    }
    if (seen.ours++ == 0) seen.first_of_ours = tensor.name;
    seen.layouts.insert(stem.layout);
    (stem.is_text() ? seen.has_text : unet().find(stem.path) ? seen.has_unet : seen.has_transformer) = true;
    if (const auto kind = other_kind(split->role); kind && seen.other_kind.empty())
      seen.other_kind =
          sentence("has ", quote(tensor.name), ": ", *kind, ". It can only be merged, with --lora");
  }
  return seen;
}

}  // namespace

Match detect_adapter(const Input& input) {
  if (!looks_like_an_adapter(input)) return {};
  const Sighting seen = look_at_names(input);
  if (seen.ours == 0 && !seen.has_transformer_prefix) return {};

  // Every layout is read alike. Text encoders have kohya's names in ComfyUI's files too.
  Match match{.score = 1, .layout = input.source()};
  if (match.layout != "kohya" && match.layout != "comfyui" && match.layout != "diffusers") {
    if (!match.layout.empty()) return {};
    match.layout = seen.layouts.contains("comfyui") ? "comfyui"
                   : seen.layouts.contains("kohya") ? "kohya"
                                                    : "diffusers";
  }
  if (seen.ours > 0) match.evidence = {"has " + quote(seen.first_of_ours)};
  if (seen.foreign > seen.ours)
    match.against.push_back("has " + quote(seen.first_foreign) +
                            ": it is in no layer of a model that is known");
  if (!seen.other_kind.empty()) match.against.push_back(seen.other_kind);
  if (!match.against.empty()) {
    match.score = near_miss;
    return match;
  }
  match.variant = seen.has_unet ? "UNet" : seen.has_transformer ? "transformer" : "";
  if (seen.has_text) match.variant += match.variant.empty() ? "text encoder" : " and text encoder";
  return match;
}

}  // namespace lora
