// The scaling of the rotary embedding: a flag in Meta's code, and an object in transformers.
#pragma once

#include <string>

#include "language_models/steps.hpp"
#include "llama/rules.hpp"

namespace llama {

// Where a tidied file has its scaling: an object as in transformers, or true for Meta's flag.
inline constexpr const char* scaling_key = "_scaling";

inline Json unscaled() { return {{"rope_type", "default"}}; }

// With a factor of 8, it is what use_scaled_rope does in Meta's code.
using language_models::llama3_scaling;

// From rope_scaling, or from rope_parameters, which has taken its place in transformers 5.
inline Json scaling_of(Json rope) {
  const Json type = member(rope, rope.contains("rope_type") ? "rope_type" : "type");
  if (!contradicts(type, "default")) return unscaled();
  for (const char* key : {"rope_theta", "partial_rotary_factor", "type"}) rope.erase(key);
  rope["rope_type"] = type;
  return rope;
}

inline const Json& rope_in(const Json& config) {
  return member(config, member(config, "rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
}

inline void tidy_rope_of_config(Json& config) {
  const Json rope = rope_in(config);
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (!member(rope, key).is_null()) config[key] = rope[key];
  }
  if (!rope.is_null()) config[scaling_key] = scaling_of(rope);
}

inline void tidy_rope_of_params(Json& params) {
  const Json base = member(params, "rope_freq_base");  // ExecuTorch's word
  if (!base.is_null() && !contradicts(member(params, "rope_theta"), base)) {
    params["rope_theta"] = base;
    params.erase("rope_freq_base");
  }
  const Json flag = member(params, "use_scaled_rope");
  if (!flag.is_null()) params[scaling_key] = flag == false || flag == 0 ? unscaled() : Json(true);
}

inline Json set_rope_parameters(const Input& input) {
  const auto text = input.setting<std::string>("rope_parameters");
  if (!text) return {};
  Json rope = *input.setting<Json>("rope_parameters");
  if (!rope.is_object()) refuse("--set rope_parameters=", *text, ": expected a JSON object");
  return rope;
}

// Null if nothing is set.
inline Json set_scaling(const Input& input) {
  if (const auto flag = input.setting<bool>("use_scaled_rope"))
    return *flag ? llama3_scaling(8.0) : unscaled();
  if (const auto set = language_models::rope_scaling_set(input)) return scaling_of(*set);
  const Json rope = set_rope_parameters(input);
  return rope.is_null() ? rope : scaling_of(rope);
}

// What --set or the files say; null if nothing. Meta's flag means what a config.json of the same model says
// that it means, and otherwise `flagged`.
inline Json find_scaling(const Input& input, ConfigTable table, const Json& flagged, Plan& plan) {
  table.rows.push_back({.keys = {{scaling_key, unscaled()}, {scaling_key, unscaled()}}});
  Json own = stated(table, input, scaling_key);
  if (own == true) {
    own = scaling_of(rope_in(input.config("config.json")));
    if (own == unscaled()) own = scaling_of(rope_in(input.base_config("config.json")));
    if (own == unscaled() || input.target() == "original") own = flagged;
  }
  Json set = set_scaling(input);
  if (set.is_null()) return own;
  if (contradicts(own, set)) {
    plan.warnings.push_back(sentence(
        "--set of rope_scaling or use_scaled_rope overrules the model's own configuration, which has ",
        own.dump()));
  }
  return set;
}

inline void write_rope_to_params(const Input& input, const ConfigTable& table, Config& params, Plan& plan) {
  const Json scaling = find_scaling(input, table, llama3_scaling(8.0), plan);
  // Llama 2's code takes no use_scaled_rope, so the key is written only where it has something to say.
  params.remove("use_scaled_rope");
  if (scaling.is_null()) {
    params.need("use_scaled_rope", "false up to Llama 3.0, and true from Llama 3.1");
    return;
  }
  const bool is_scaled = scaling.at("rope_type") == "llama3";
  if (is_scaled) params.put("use_scaled_rope", true);
  if (scaling == unscaled() || scaling == llama3_scaling(8.0)) return;
  plan.inexact.push_back(
      sentence("rope_scaling is ", scaling.dump(), ", but Meta's code ",
               is_scaled ? "scales only as " + llama3_scaling(8.0).dump() : "has no such scaling"));
}

inline const char* scaling_question(bool is_llama32) {
  return is_llama32 ? "32 in transformers' release of Llama 3.2, but 8 in Meta's code; or none"
                    : "none up to Llama 3.0, 8 from Llama 3.1, or transformers' JSON object";
}

inline void write_rope_to_config(const Input& input, const ConfigTable& table, bool is_llama32,
                                 Config& config, Plan& plan) {
  const Json scaling = find_scaling(input, table, is_llama32 ? Json() : llama3_scaling(8.0), plan);
  if (scaling.is_null()) {
    config.need("rope_scaling", scaling_question(is_llama32));
    return;
  }
  const bool is_set = !set_scaling(input).is_null() || input.setting<std::string>("rope_theta");
  if (input.source() == "transformers" && !input.config("config.json").is_null() && !is_set) return;

  // In transformers 4's spelling, which 5 reads too.
  Json theta = member(set_rope_parameters(input), "rope_theta");
  if (theta.is_null()) theta = stated(table, input, "rope_theta");
  if (!theta.is_null()) config.put("rope_theta", theta);
  if (const Json part = stated(table, input, "partial_rotary_factor"); contradicts(part, 1))
    config.put("partial_rotary_factor", part);
  for (const char* key : {"rope_parameters", "rope_scaling"}) config.remove(key);
  config.put("rope_scaling", scaling == unscaled() ? Json() : scaling);
}

}  // namespace llama
