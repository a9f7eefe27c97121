// Writes an adapter as load_lora_weights reads it, with each component's LoraConfig in the header.
#include <algorithm>
#include <cmath>

#include "lora/pairs.hpp"
#include "lora/strength.hpp"
#include "lora/writers.hpp"

namespace lora {
namespace {

Json whole_if_possible(double number) {
  const bool is_whole = std::abs(number) < 1e15 && number == std::round(number);
  return is_whole ? Json(static_cast<int64_t>(number)) : Json(number);
}

// Gives `usual_key` the commonest of the values, and lists the other modules under `pattern_key`.
void add_pattern(Json& header, const std::string& usual_key, const std::string& pattern_key,
                 const std::map<std::string, double>& by_pattern) {
  std::map<double, size_t> counts;
  for (const auto& [pattern, value] : by_pattern) ++counts[value];
  const double usual =
      std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })->first;
  header[usual_key] = whole_if_possible(usual);
  Json& patterns = header[pattern_key] = Json::object();
  for (const auto& [pattern, value] : by_pattern) {
    if (value != usual) patterns[pattern] = whole_if_possible(value);
  }
}

// Without it, diffusers 0.35 gives every module of a component the first one's rank as its alpha.
std::string header_of(const Pairs& pairs) {
  Json header = Json::object();
  std::map<std::string, std::map<std::string, double>> ranks;
  std::map<std::string, std::map<std::string, double>> alphas;
  for (const auto& [module, pair] : pairs) {
    // PEFT matches the end of a path, so this finds the module under transformers 4 and 5.
    std::string_view path = module.path;
    take(path, text_model);
    header[module.component + ".target_modules"].push_back(path);
    // Flux's proj_out is also the end of each single block's.
    const std::string pattern = sentence(module.component == "transformer" ? "^" : "", path);
    ranks[module.component][pattern] = static_cast<double>(pair.rank());
    alphas[module.component][pattern] = pair.alpha;
  }
  for (const auto& [component, own_ranks] : ranks) {
    add_pattern(header, component + ".r", component + ".rank_pattern", own_ranks);
    add_pattern(header, component + ".lora_alpha", component + ".alpha_pattern", alphas.at(component));
  }
  return header.dump();
}

// Why the tensors would mean something else with no header, if they would.
std::optional<std::string> use_of_header(const Pairs& pairs) {
  if (std::ranges::any_of(pairs, [](const auto& each) { return each.second.scale() != 1; }))
    return "only it gives diffusers the adapter's strength (its alpha)";
  const auto differ = [](const auto& a, const auto& b) {
    return a.first.component == b.first.component && a.second.rank() != b.second.rank();
  };
  if (std::ranges::adjacent_find(pairs, differ) == pairs.end()) return std::nullopt;
  return "the ranks are mixed, and without it diffusers scales most modules wrongly";
}

// Stable Diffusion's scales stay in the header, so one that goes with the written names is kept, whatever it
// says.
bool keeps_its_header(const Input& input, const Adapter& adapter) {
  const Json& text = input.metadata(header_key);
  if (adapter.is_for_a_transformer || !text.is_string() || input.setting<std::string>("lora_alpha"))
    return false;
  const Json header = Json::parse(text.get<std::string>(), nullptr, false);
  return std::ranges::all_of(adapter.entries, [&](const Entry& entry) {
    return entry.update.name() ==
               sentence(entry.component, ".", entry.layer.covered().front(), ".lora_A.weight") &&
           !entry.update.has(Role::alpha) && header.contains(entry.component + ".r");
  });
}

bool is_plain_without_header(const Input& input, Adapter adapter) {
  try {
    Plan trial;
    read_alphas(input, adapter, trial);
    return trial.inexact.empty() && !use_of_header(with_diffusers_paths(adapter));
  } catch (const Refusal&) {
    return false;
  }
}

}  // namespace

void write_diffusers(const Input& input, Adapter adapter, Plan& plan) {
  const bool keeps_header = keeps_its_header(input, adapter);
  if (!keeps_header) {
    read_alphas(input, adapter, plan);
    fold_scales(input, adapter, plan);
  }
  const Pairs pairs = with_diffusers_paths(adapter);
  for (const auto& [module, pair] : pairs) {
    plan.tensors.add(sentence(module.component, ".", module.path, ".lora_A.weight"), pair.down);
    plan.tensors.add(sentence(module.component, ".", module.path, ".lora_B.weight"), pair.up);
  }
  if (!keeps_header) {
    plan.metadata[header_key] = header_of(pairs);
    if (const auto use = use_of_header(pairs)) plan.metadata_needed = {header_key, *use};
  } else if (!is_plain_without_header(input, adapter)) {
    plan.metadata_needed = {header_key, "only it gives diffusers each module's strength (its alpha)"};
  }
  const auto in_t5 = std::ranges::find_if(
      adapter.entries, [](const Entry& entry) { return entry.stem.is_text() && t5().find(entry.stem.path); });
  if (in_t5 != adapter.entries.end()) {
    plan.inexact.push_back(sentence("load_lora_weights passes over T5's modules, such as ",
                                    quote(in_t5->update.name()), ". --lora merges them"));
  }
  plan.folder = Folder{.weights = "pytorch_lora_weights.safetensors", .shards = false};
}

}  // namespace lora
