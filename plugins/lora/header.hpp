// The safetensors metadata entry in which diffusers keeps each component's LoraConfig.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <string_view>

#include "lora/adapter.hpp"

namespace lora {

inline const std::string header_key = "lora_adapter_metadata";

// For each module, the alpha that gives its scale as alpha / rank.
using Alphas = std::map<Module, double>;

inline Alphas full_strength(const Adapter& adapter) {
  Alphas alphas;
  for (const auto& [module, update] : adapter) alphas[module] = static_cast<double>(update.rank());
  return alphas;
}

inline Json whole_if_possible(double number) {
  const bool is_whole = std::abs(number) < 1e15 && number == std::round(number);
  return is_whole ? Json(static_cast<int64_t>(number)) : Json(number);
}

// Gives `usual_key` the commonest of the values, and lists the other modules under `pattern_key`.
inline void add_pattern(Json& header, const std::string& usual_key, const std::string& pattern_key,
                        const std::map<std::string, double>& by_path) {
  std::map<double, size_t> counts;
  for (const auto& [path, value] : by_path) ++counts[value];
  const double usual =
      std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })->first;
  header[usual_key] = whole_if_possible(usual);
  Json& pattern = header[pattern_key] = Json::object();
  for (const auto& [path, value] : by_path) {
    if (value != usual) pattern[path] = whole_if_possible(value);
  }
}

// Without it, diffusers gives every module of a component the first one's rank as its alpha.
inline std::string header_of(const Adapter& adapter, const Alphas& alphas) {
  Json header = Json::object();
  for (const std::string component : {"unet", "text_encoder", "text_encoder_2"}) {
    std::map<std::string, double> ranks;
    std::map<std::string, double> own_alphas;
    for (const auto& [module, update] : adapter) {
      if (module.component != component) continue;
      // PEFT matches the end of a path, so this finds the module under transformers 4 and 5.
      std::string_view path = module.path;
      take(path, text_model);
      header[component + ".target_modules"].push_back(path);
      ranks.emplace(path, static_cast<double>(update.rank()));
      own_alphas.emplace(path, alphas.at(module));
    }
    if (ranks.empty()) continue;
    add_pattern(header, component + ".r", component + ".rank_pattern", ranks);
    add_pattern(header, component + ".lora_alpha", component + ".alpha_pattern", own_alphas);
  }
  return header.dump();
}

// Null where there is no entry.
inline Json read_header(const Input& input) {
  const Json& text = input.metadata(header_key);
  if (!text.is_string()) return {};
  Json header = Json::parse(text.get<std::string>(), nullptr, false);
  if (!header.is_object())
    refuse(header_key, " is not a JSON object, so the adapter's strength is not known");
  return header;
}

// One component's LoraConfig. A model that saves its adapter alone writes the keys with no component.
inline Json config_in_header(const Json& header, const std::string& component) {
  Json own = Json::object();
  Json bare = Json::object();
  for (const auto& entry : header.items()) {
    std::string_view key = entry.key();
    if (take(key, component + ".")) {
      own[std::string(key)] = entry.value();
    } else if (key.find('.') == std::string_view::npos) {
      bare[entry.key()] = entry.value();
    }
  }
  return own.empty() ? bare : own;
}

}  // namespace lora
