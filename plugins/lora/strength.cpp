#include "lora/strength.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "lora/paths.hpp"

namespace lora {
namespace {

const std::string peft_config_file = "adapter_config.json";

OrderedJson parse_in_order(std::string_view text, const std::string& place) {
  constexpr int deepest = 32;
  constexpr int most_objects = 1000;
  OrderedJson parsed;
  std::string outer;
  int objects = 0;
  const auto record = [&](int depth, Json::parse_event_t event, const Json& key) {
    if (depth > deepest || (event == Json::parse_event_t::object_start && ++objects > most_objects))
      refuse(place, " is nested more than any LoraConfig");
    if (event != Json::parse_event_t::key) return true;
    if (depth == 1) parsed.inner_keys.erase(outer = key.get<std::string>());
    if (depth == 2) parsed.inner_keys[outer].push_back(key.get<std::string>());
    return true;
  };
  parsed.values = Json::parse(text, record, false);
  if (!parsed.values.is_object())
    refuse(place, " is not a JSON object, so the adapter's strength is not known");
  return parsed;
}

// What stands before the dot in a key of the header. A model that saves its adapter alone writes none.
std::string component_of_key(const std::string& key) {
  const size_t dot = key.find('.');
  return dot == std::string::npos ? "" : key.substr(0, dot);
}

double number_in(const PeftConfig& config, std::string_view key, const Json& value) {
  if (!value.is_number()) refuse_key(config, key, " holds something that is not a number");
  return value.get<double>();
}

[[noreturn]] void refuse_pattern(const PeftConfig& config, std::string_view key, const BadPattern& bad) {
  constexpr size_t longest = 100;
  const std::string text = Json(bad.pattern).dump(-1, ' ', true).substr(0, longest);
  refuse_key(config, key, sentence(" has the pattern ", text, ", which ", bad.what()));
}

Patterns read_patterns(const PeftConfig& config, const std::string& key, const OrderedJson& whole) {
  const Json& values = member(config.values, key);
  if (!values.is_null() && !values.is_object()) refuse_key(config, key, " is not an object");
  Patterns patterns;
  if (values.empty()) return patterns;
  try {
    for (const std::string& pattern :
         whole.inner_keys.at(config.component.empty() ? key : sentence(config.component, ".", key))) {
      patterns.add(pattern, number_in(config, key, values.at(pattern)));
    }
  } catch (const BadPattern& bad) {
    refuse_pattern(config, key, bad);
  }
  return patterns;
}

// What PEFT may have called the module. It saw the component only if it wrapped a whole pipeline.
std::vector<std::string> paths_in_peft(std::string_view name, const Stem& stem, const PeftConfig& config) {
  // Its own save leaves no doubt.
  if (config.place == peft_config_file && take(name, peft_prefix)) return {std::string(name)};
  std::string_view path = stem.path;
  const bool has_text_model = take(path, text_model);
  std::vector<std::string> paths{std::string(path)};
  if (has_text_model || stem.is_text()) paths.push_back(sentence(text_model, path));
  if (stem.prefix.empty() || !config.component.empty()) return paths;
  for (size_t i = 0, count = paths.size(); i < count; ++i) paths.push_back(sentence(stem.prefix, paths[i]));
  return paths;
}

}  // namespace

void refuse_key(const PeftConfig& config, std::string_view key, const std::string& fault) {
  refuse(quote(key), " in ", config.place, fault);
}

double Strengths::alpha_of(const Update& update, int64_t rank) {
  if (const std::optional<Tensor> tensor = update.find(Role::alpha)) {
    if (tensor->shape() != Shape(tensor->rank(), 1))
      refuse(quote(tensor->name()), " has shape ", tensor->shape(), ", but one number was expected");
    const double alpha = input_.read(*tensor).at(0);
    if (!std::isfinite(alpha)) refuse(quote(tensor->name()), " is not a finite number");
    return alpha == 0 ? static_cast<double>(rank) : alpha;
  }
  const PeftConfig& config = config_of(update);
  if (!config.values.empty()) return stated_alpha(config, update, rank);
  note_lack_of_config(update);
  return static_cast<double>(rank);
}

const PeftConfig& Strengths::config_of(const Update& update) {
  const Stem stem = parse_stem(update.stem);
  if (update.has(Role::alpha) || stem.layout == "kohya") return none_;
  if (!header_) {
    const Json& text = input_.metadata(header_key);
    header_ = text.is_string() ? parse_in_order(text.get<std::string>(), header_key) : OrderedJson();
    for (const auto& entry : header_->values.items()) {
      std::string component = component_of_key(entry.key());
      if (!component.empty() || entry.key() == "r" || entry.key() == "lora_alpha")
        header_components_.insert(std::move(component));
    }
  }
  const std::string component = component_in_header(update, stem);
  auto found = configs_.find(component);
  if (found == configs_.end()) found = configs_.emplace(component, read_config(component)).first;
  return found->second;
}

std::string Strengths::component_in_header(const Update& update, const Stem& stem) const {
  if (std::string own = component_of_key(std::string(stem.prefix)); header_components_.contains(own))
    return own;
  if (header_components_.contains("")) return "";
  if (stem.is_text()) {
    const std::string own(stem.component);
    return header_components_.contains(own) ? own : "";
  }
  // The names have lost the header's prefix, or have another.
  const bool is_text = stem.component.empty() && (clip().find(stem.path) || t5().find(stem.path));
  std::string found;
  for (const std::string& component : header_components_) {
    if (component.starts_with("text_encoder") != is_text) continue;
    if (!found.empty()) {
      refuse(header_key, " gives strengths for ", quote(found), " and ", quote(component), ", and ",
             quote(update.name()), " may be of either");
    }
    found = component;
  }
  return found;
}

PeftConfig Strengths::read_config(const std::string& component) {
  PeftConfig config{.values = Json::object(), .place = header_key, .component = component};
  OrderedJson file;
  const bool has_header = header_ && header_->values.is_object();
  if (!has_header) {
    config.place = peft_config_file;
    // The host tells the user of a broken one.
    const bool is_there = !input_.config(peft_config_file).is_null();
    if (const auto text = is_there ? input_.file(peft_config_file) : std::nullopt)
      file = parse_in_order(*text, config.place);
  }
  const OrderedJson& whole = has_header ? *header_ : file;
  for (const auto& entry : whole.values.items()) {
    if (component_of_key(entry.key()) == component)
      config.values[entry.key().substr(component.empty() ? 0 : component.size() + 1)] = entry.value();
  }
  if (const std::optional<double> alpha = input_.setting<double>("lora_alpha")) {
    if (const Json& stated = member(config.values, "lora_alpha"); contradicts(stated, *alpha)) {
      warnings.push_back(sentence("--set lora_alpha=", *alpha, " overrules ", config.place, ", which gives ",
                                  component.empty() ? "" : quote(component) + " ", stated.dump()));
    }
    config.values["lora_alpha"] = *alpha;
  }
  if (const Json& flag = member(config.values, "use_rslora"); !flag.is_null() && !flag.is_boolean())
    refuse_key(config, "use_rslora", " is neither true nor false");
  config.ranks = read_patterns(config, "rank_pattern", whole);
  config.alphas = read_patterns(config, "alpha_pattern", whole);
  return config;
}

double Strengths::stated_alpha(const PeftConfig& config, const Update& update, int64_t rank) {
  const Stem stem = parse_stem(update.stem);
  if (stem.layout == "comfyui" && !config.alphas.empty())
    refuse_key(config, "alpha_pattern", " is for diffusers' names, and not for " + quote(update.name()));
  const std::vector<std::string> paths = paths_in_peft(update.stem, stem, config);
  const auto by_pattern = [&](const Patterns& patterns, std::string_view key) {
    try {
      return patterns.find(paths, effort_);
    } catch (const BadPattern& bad) {
      refuse_pattern(config, key, bad);
    }
  };
  const auto usual = [&](std::string_view key) {
    const Json& value = member(config.values, key);
    return value.is_null() ? std::nullopt : std::optional(number_in(config, key, value));
  };

  // A configuration of another rank is another adapter's, and so is its alpha.
  const auto size = static_cast<double>(rank);
  const std::optional<double> own_rank = by_pattern(config.ranks, "rank_pattern");
  if (const double stated = own_rank.value_or(usual("r").value_or(size)); stated != size) {
    refuse_key(config, own_rank ? "rank_pattern" : "r",
               sentence(" gives a rank of ", stated, ", but ", quote(update.name()), " has ", rank));
  }
  constexpr double pefts_default = 8;
  const double alpha =
      by_pattern(config.alphas, "alpha_pattern").value_or(usual("lora_alpha").value_or(pefts_default));
  return member(config.values, "use_rslora") == true ? alpha * std::sqrt(size) : alpha;
}

// PEFT always saves a configuration. But trainers of the generators' transformers publish files with PEFT's
// prefix and none, which diffusers and ComfyUI load at full strength.
void Strengths::note_lack_of_config(const Update& update) {
  const Stem stem = parse_stem(update.stem);
  if (!stem.is_pefts || !needs.empty() || update.name().ends_with("down.weight")) return;
  // PEFT writes no alphas, so a file with some is another tool's.
  if (!has_alphas_) {
    has_alphas_ = std::ranges::any_of(input_.under(""), [](const auto& tensor) {
      return std::string_view(tensor.name).ends_with(".alpha");
    });
  }
  if (*has_alphas_) return;
  const std::string lack =
      sentence("PEFT keeps an adapter's strength in ", peft_config_file, ", which is not beside it");
  if (std::ranges::none_of(denoisers(),
                           [&](const auto& each) { return each.is_transformer() && each.find(stem.path); })) {
    needs.push_back({"lora_alpha", lack + ". It is often 8, the rank, or twice the rank"});
  } else if (!std::exchange(has_warned_, true)) {
    warnings.push_back(lack +
                       ", so alpha is taken to be the rank, as loaders do. --set lora_alpha=N changes that");
  }
}

}  // namespace lora
