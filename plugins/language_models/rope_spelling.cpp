// transformers 4 has `rope_theta` and `rope_scaling`. Version 5 has both in `rope_parameters`, perhaps for
// each kind of block, and reads the older spelling too.
#include "language_models/steps.hpp"

namespace language_models {
namespace {

// Moves what is no part of the scaling to the configuration, and gives the rest; null for no scaling.
Json scaling_in(Json rope, Json& config, const char* theta_key) {
  if (!rope.is_object()) refuse("the rotary scaling is ", shown(rope), ", but a JSON object was expected");
  if (!member(rope, "rope_theta").is_null()) config[theta_key] = rope["rope_theta"];
  if (!member(rope, "partial_rotary_factor").is_null())
    config["partial_rotary_factor"] = rope["partial_rotary_factor"];
  Json type = member(rope, rope.contains("rope_type") ? "rope_type" : "type");
  if (type.is_null()) type = "default";
  for (const char* key : {"rope_theta", "partial_rotary_factor", "type", "rope_type"}) rope.erase(key);
  if (type == "default" && rope.empty()) return {};
  rope["rope_type"] = type == "su" ? Json("longrope") : type;
  return rope;
}

}  // namespace

bool has_rope(const Architecture& architecture) { return has_part(architecture.defaults, R"("rope_theta")"); }

void respell_rope(Json& config) {
  const Json newer = member(config, "rope_parameters");
  const Json older = member(config, "rope_scaling");
  config.erase("rope_parameters");
  // The scaling of the older spelling wins, as in transformers.
  for (const Json& rope : {newer, older}) {
    if (rope.is_null() || rope == Json::object()) continue;
    const bool is_by_kind = rope.contains("full_attention") || rope.contains("sliding_attention");
    if (const Json& local = member(rope, "sliding_attention"); !local.is_null()) {
      // The configuration's own `partial_rotary_factor` is that of the other blocks.
      Json own = Json::object();
      Json scaling = scaling_in(local, own, "rope_local_base_freq");
      if (contradicts(member(own, "partial_rotary_factor"), 1)) scaling = local;
      own.erase("partial_rotary_factor");
      config.update(own);
      if (!scaling.is_null()) config["rope_local_scaling"] = scaling;
    }
    const Json& global = is_by_kind ? member(rope, "full_attention") : rope;
    const Json scaling = global.is_null() ? Json() : scaling_in(global, config, "rope_theta");
    config["rope_scaling"] = scaling;
  }
  if (member(config, "rope_scaling") == Json::object()) config["rope_scaling"] = nullptr;
}

Json llama3_scaling(const Json& factor) {
  return {{"rope_type", "llama3"},
          {"factor", factor},
          {"low_freq_factor", 1.0},
          {"high_freq_factor", 4.0},
          {"original_max_position_embeddings", 8192}};
}

std::optional<Json> rope_scaling_set(const Input& input) {
  const auto text = input.setting<std::string>("rope_scaling");
  if (!text) return std::nullopt;
  Json value = *input.setting<Json>("rope_scaling");
  if (value.is_number()) {
    value = llama3_scaling(value.get<double>());
  } else if (value.is_null() || value == "none") {
    value = nullptr;
  } else if (!member(value, "rope_type").is_string() && !member(value, "type").is_string()) {
    refuse("--set rope_scaling=", *text,
           ": expected none, Llama 3's factor, or a JSON object with a rope_type");
  }
  return std::make_optional<Json>(std::move(value));
}

}  // namespace language_models
