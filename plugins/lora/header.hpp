// The safetensors metadata entry in which diffusers keeps each component's LoraConfig.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "lora/adapter.hpp"

namespace lora {

inline const std::string header_key = "lora_adapter_metadata";

// Says that every module's alpha is its rank. Without it, diffusers gives them all the first one's.
inline std::string header_of(const Adapter& adapter) {
  std::map<std::string, std::map<int64_t, size_t>> rank_counts;
  for (const auto& [module, update] : adapter) ++rank_counts[module.component][update.rank()];

  Json header = Json::object();
  for (const auto& [component, counts] : rank_counts) {
    const auto is_rarer = [](const auto& a, const auto& b) { return a.second < b.second; };
    const int64_t usual = std::max_element(counts.begin(), counts.end(), is_rarer)->first;
    Json paths = Json::array();
    Json other_ranks = Json::object();
    for (const auto& [module, update] : adapter) {
      if (module.component != component) continue;
      paths.push_back(module.path);
      if (update.rank() != usual) other_ranks[module.path] = update.rank();
    }
    header[component + ".r"] = usual;
    header[component + ".lora_alpha"] = usual;
    header[component + ".target_modules"] = paths;
    header[component + ".rank_pattern"] = other_ranks;
    header[component + ".alpha_pattern"] = other_ranks;
  }
  return header.dump();
}

// What the entry says of one component's strength.
class Alphas {
 public:
  Alphas(const Json& header, const std::string& component)
      : prefix_(component + "."), is_stabilised_(member(header, prefix_ + "use_rslora") == true) {
    constexpr double pefts_default = 8;
    const Json& usual = member(header, prefix_ + "lora_alpha");
    if (!usual.is_null()) {
      usual_ = number(usual, "lora_alpha");
    } else if (header.contains(prefix_ + "r")) {
      usual_ = pefts_default;
    }
    const Json& patterns = member(header, prefix_ + "alpha_pattern");
    if (!patterns.is_null() && !patterns.is_object()) refuse_entry("alpha_pattern", " is not an object");
    for (auto each = patterns.begin(); each != patterns.end(); ++each) {
      by_ending_.emplace(ending_of(each.key()), number(*each, "alpha_pattern"));
    }
  }

  // The alpha that gives a module the same strength in kohya, where the scale is alpha / rank.
  double of(const std::string& path, int64_t rank) const {
    std::set<double> alphas;
    const auto add = [&](const std::string& ending) {
      for (auto [each, end] = by_ending_.equal_range(ending); each != end; ++each)
        alphas.insert(each->second);
    };
    add('^' + path);
    add(path);
    for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1))
      add(path.substr(dot + 1));
    if (alphas.size() > 1) refuse_entry("alpha_pattern", " gives " + quote(path) + " more than one alpha");

    const auto size = static_cast<double>(rank);
    const double alpha =
        (alphas.empty() ? usual_.value_or(size) : *alphas.begin()) * (is_stabilised_ ? std::sqrt(size) : 1);
    if (!std::isnormal(static_cast<float>(alpha))) {
      refuse(header_key, " gives ", quote(prefix_ + path), " an alpha of ", alpha,
             ", which kohya cannot hold: there, 0 means the rank");
    }
    return alpha;
  }

 private:
  [[noreturn]] void refuse_entry(std::string_view key, const std::string& fault) const {
    refuse(quote(sentence(prefix_, key)), " in ", header_key, fault);
  }

  double number(const Json& value, std::string_view key) const {
    if (!value.is_number()) refuse_entry(key, " holds something that is not a number");
    return value.get<double>();
  }

  // PEFT matches a regular expression against the last parts of a path. Only plain ones are followed here,
  // since running an expression from a file can take for ever.
  std::string ending_of(const std::string& pattern) const {
    std::string_view left = pattern;
    std::string ending = take(left, "^") ? "^" : "";
    if (left.ends_with('$')) left.remove_suffix(1);
    for (; !left.empty(); left.remove_prefix(1)) {
      if (left.starts_with("\\.")) left.remove_prefix(1);
      if (std::string_view("\\^$*+?|()[]{}").find(left.front()) != std::string_view::npos) {
        refuse_entry("alpha_pattern",
                     " has the regular expression " + quote(pattern) + ", but only module names are read");
      }
      ending += left.front();
    }
    return ending;
  }

  std::string prefix_;
  bool is_stabilised_;
  std::optional<double> usual_;  // none: each module's own rank
  std::multimap<std::string, double> by_ending_;
};

// An empty object where there is no entry.
inline Json read_header(const Input& input) {
  const Json& text = input.metadata(header_key);
  if (!text.is_string()) return Json::object();
  Json header = Json::parse(text.get<std::string>(), nullptr, false);
  if (!header.is_object())
    refuse(header_key, " is not a JSON object, so the adapter's strength is not known");
  return header;
}

}  // namespace lora
