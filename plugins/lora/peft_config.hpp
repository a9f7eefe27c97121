// What PEFT's LoraConfig, in the header or in adapter_config.json, makes of an adapter's tensors.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lora/header.hpp"
#include "lora/plain_lora.hpp"

namespace lora {

inline const std::string config_file = "adapter_config.json";

// PEFT matches a regular expression against the last parts of a path. Only plain ones are followed here,
// since running an expression from a file can take for ever. Gives nothing for any other.
inline std::optional<std::string> plain_ending(std::string_view pattern) {
  std::string ending = take(pattern, "^") ? "^" : "";
  if (pattern.ends_with('$')) pattern.remove_suffix(1);
  for (; !pattern.empty(); pattern.remove_prefix(1)) {
    if (pattern.starts_with("\\.")) pattern.remove_prefix(1);
    if (std::string_view("\\^$*+?|()[]{}").find(pattern.front()) != std::string_view::npos)
      return std::nullopt;
    ending += pattern.front();
  }
  return ending;
}

// Every plain pattern that names a module, whether or not PEFT saw its component and text_model in the path.
inline std::set<std::string> endings_of(const Module& module) {
  std::string_view shorter = module.path;
  take(shorter, text_model);
  std::set<std::string> endings;
  for (const std::string_view path : {std::string_view(module.path), shorter}) {
    const std::string whole = sentence(module.component, ".", path);
    endings.insert({whole, '^' + whole, sentence("^", path)});
    for (size_t dot = whole.find('.'); dot != std::string::npos; dot = whole.find('.', dot + 1))
      endings.insert(whole.substr(dot + 1));
  }
  return endings;
}

class PeftConfig {
 public:
  // `place` names it in messages. An empty one stands for full strength.
  PeftConfig(Json values, std::string place) : values_(std::move(values)), place_(std::move(place)) {
    const Json& is_stabilised = member(values_, "use_rslora");
    if (!is_stabilised.is_null() && !is_stabilised.is_boolean())
      refuse_key("use_rslora", " is neither true nor false");
  }

  double alpha_of(const Module& module, const Update& update) const {
    const auto rank = static_cast<double>(update.rank());
    if (values_.empty()) return rank;
    if (alphas_.expression) {
      refuse_key("alpha_pattern", " has the regular expression " + quote(*alphas_.expression) +
                                      ", but only module names are read");
    }
    constexpr double pefts_default = 8;
    const std::set<double> alphas = alphas_.of(module);
    if (alphas.size() > 1)
      refuse_key("alpha_pattern", " gives " + quote(module.path) + " more than one alpha");
    const double alpha = alphas.empty() ? alphas_.usual.value_or(pefts_default) : *alphas.begin();
    return member(values_, "use_rslora") == true ? alpha * std::sqrt(rank) : alpha;
  }

  // A configuration of another rank is another adapter's, and so is its alpha.
  void check_rank(const Module& module, const Update& update) const {
    std::set<double> ranks = ranks_.of(module);
    const bool is_usual = ranks.empty();
    if (is_usual && ranks_.usual) ranks.insert(*ranks_.usual);
    if (ranks_.expression || ranks.empty() || ranks.contains(static_cast<double>(update.rank()))) return;
    refuse_key(is_usual ? "r" : "rank_pattern", sentence(" gives a rank of ", *ranks.begin(), ", but ",
                                                         quote(update.down.name()), " has ", update.rank()));
  }

  // A ControlNet has a UNet's paths.
  void check_is_of_a_unet() const {
    const Json& model = member(member(values_, "auto_mapping"), "base_model_class");
    if (model.is_string() && model.get<std::string>().find("UNet") == std::string::npos) {
      refuse_key("auto_mapping", " says that the adapter is for a " + model.dump() + ", not a UNet");
    }
  }

  // A sentence for each key that a plain LoRA cannot stand for.
  std::vector<std::string> lost_keys() const {
    std::vector<std::string> lost;
    for (const auto& entry : values_.items()) {
      if (is_plain_lora(entry.key(), entry.value())) continue;
      constexpr size_t longest = 60;
      lost.push_back(sentence(place_, " has ", quote(entry.key()), " = ",
                              entry.value().dump(-1, ' ', true).substr(0, longest),
                              ", but the output would be loaded as a plain LoRA on the unchanged model"));
    }
    return lost;
  }

 private:
  // A number for all modules, and others for some.
  struct ByModule {
    std::optional<double> usual{};
    std::multimap<std::string, double> by_ending{};
    std::optional<std::string> expression{};  // a pattern that is not plain

    std::set<double> of(const Module& module) const {
      std::set<double> found;
      for (const std::string& ending : by_ending.empty() ? std::set<std::string>() : endings_of(module)) {
        for (auto [each, end] = by_ending.equal_range(ending); each != end; ++each)
          found.insert(each->second);
      }
      return found;
    }
  };

  [[noreturn]] void refuse_key(std::string_view key, const std::string& fault) const {
    refuse(quote(key), " in ", place_, fault);
  }

  double number(const Json& value, std::string_view key) const {
    if (!value.is_number()) refuse_key(key, " holds something that is not a number");
    return value.get<double>();
  }

  ByModule by_module(std::string_view usual_key, std::string_view pattern_key) const {
    ByModule numbers;
    if (const Json& usual = member(values_, usual_key); !usual.is_null())
      numbers.usual = number(usual, usual_key);
    const Json& patterns = member(values_, pattern_key);
    if (!patterns.is_null() && !patterns.is_object()) refuse_key(pattern_key, " is not an object");
    for (const auto& pattern : patterns.items()) {
      if (const std::optional<std::string> ending = plain_ending(pattern.key())) {
        numbers.by_ending.emplace(*ending, number(pattern.value(), pattern_key));
      } else {
        numbers.expression = pattern.key();
      }
    }
    return numbers;
  }

  Json values_;
  std::string place_;
  ByModule ranks_ = by_module("r", "rank_pattern");
  ByModule alphas_ = by_module("lora_alpha", "alpha_pattern");
};

// The file's own header comes first: it is all that diffusers reads.
inline PeftConfig config_of(const std::string& component, const Input& input, Plan& plan) {
  const Json header = read_header(input);
  Json values = header.is_null() ? input.config(config_file) : config_in_header(header, component);
  const std::string place = header.is_null() ? config_file : header_key;
  if (const std::optional<double> alpha = input.setting<double>("lora_alpha")) {
    if (const Json& stated = member(values, "lora_alpha"); contradicts(stated, *alpha)) {
      plan.warnings.push_back(sentence("--set lora_alpha=", *alpha, " overrules ", place, ", which gives ",
                                       component, " ", stated.dump()));
    }
    values["lora_alpha"] = *alpha;
  }
  // PEFT's own model always saves a configuration, and its alpha is 8 unless that says otherwise.
  const bool is_pefts =
      !input.under(peft_prefix).empty() || !input.under(sentence(component, ".", peft_prefix)).empty();
  if (values.empty() && is_pefts && plan.needs.empty()) {
    plan.needs.push_back(
        {"lora_alpha", sentence("PEFT keeps an adapter's strength in ", config_file,
                                ", which is not beside it. It is often 8, the rank, or twice the rank")});
  }
  return {std::move(values), place};
}

// Of an input in diffusers' layout. What stands in the way of a right output goes into the plan.
inline Alphas read_alphas(const Input& input, const Adapter& adapter, Plan& plan) {
  std::map<std::string, PeftConfig> configs;
  std::set<std::string> lost;
  Alphas alphas;
  for (const auto& [module, update] : adapter) {
    auto found = configs.find(module.component);
    if (found == configs.end()) {
      found = configs.emplace(module.component, config_of(module.component, input, plan)).first;
      for (std::string& key : found->second.lost_keys()) lost.insert(std::move(key));
      if (update.down.name().find(module.component + ".") == std::string::npos)
        found->second.check_is_of_a_unet();
    }
    found->second.check_rank(module, update);
    alphas[module] = found->second.alpha_of(module, update);
  }
  plan.inexact.insert(plan.inexact.end(), lost.begin(), lost.end());
  return alphas;
}

}  // namespace lora
