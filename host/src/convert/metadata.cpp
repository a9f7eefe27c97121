#include "convert/metadata.hpp"

#include <algorithm>

#include "base/installation.hpp"
#include "conventions/quantisation.hpp"
#include "conventions/scaled_fp8.hpp"
#include "convert/averaging.hpp"

namespace weightport {

std::map<std::string, std::string> output_metadata(const Plan& plan, const Format& format) {
  const Route& route = plan.route;
  const bool is_as_is = route.family.empty();
  const bool is_plain_header = format.layout.empty();
  std::map<std::string, std::string> metadata;
  if (is_plain_header || is_as_is) metadata = plan.model->weights.metadata;
  for (const auto& alias : plan.model->aliases) metadata.erase(alias.first);
  if (plan.is_dequantised) metadata.erase(std::string(quantised_layers_key));
  if (is_plain_header && (!is_as_is || !metadata.contains("format"))) metadata["format"] = "pt";

  const auto record = [&](std::string_view key, std::string_view value) {
    const std::string name = std::string(provenance_prefix).append(key);
    metadata.erase(name);
    if (!value.empty()) metadata[name] = value;
  };
  record("version", host_version());
  record("dequantize", plan.is_dequantised ? "1" : "");
  record("quantize", plan.quantize);
  record("dtype", plan.dtype ? name_of(*plan.dtype) : "");
  record("drop", plan.input.drop.empty() ? "" : json_text(plan.input.drop));
  record("rename", plan.input.rename.empty() ? "" : json_text(plan.input.rename));
  record("keep_dtype", plan.keep_dtype.empty() ? "" : json_text(plan.keep_dtype));
  record("average", plan.averaged.empty() ? "" : json_text(shares_of(plan)));
  Json scales;
  for (const Adapter& adapter : plan.adapters) scales.push_back(adapter.scale);
  record("lora", scales.empty() ? "" : json_text(scales));
  if (!is_as_is) {
    record("family", route.family);
    record("plugin_version", route.plugin_version);
    record("source", route.source);
    record("target", route.target);
    record("settings", plan.settings.empty() ? "" : json_text(plan.settings));
  }
  for (const auto& [key, value] : plan.metadata) {
    if (value.is_null()) {
      metadata.erase(key);
    } else {
      metadata[key] = value.is_string() ? value.get<std::string>() : json_text(value);
    }
  }
  return metadata;
}

std::map<std::string_view, const TypedValue*> output_typed_metadata(const Plan& plan) {
  std::map<std::string_view, const TypedValue*> entries;
  if (plan.route.keeps_layout()) {
    for (const auto& [key, value] : plan.model->weights.typed_metadata) {
      if (!plan.metadata.contains(key)) entries[key] = &value;
    }
  }
  if (std::ranges::count(plan.values, nullptr, &Expression::source) > 0) entries.erase(types_key);
  for (const auto& [key, value] : plan.typed_metadata) entries[key] = &value;
  return entries;
}

std::string recorded(const Model& model, std::string_view key) {
  const auto entry = model.weights.metadata.find(std::string(provenance_prefix).append(key));
  return entry == model.weights.metadata.end() ? "" : entry->second;
}

}  // namespace weightport
