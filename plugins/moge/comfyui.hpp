// ComfyUI's loader takes sizes from the shapes and fixes all else, so another model may load and be wrong.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>
#include <weightport/sdk.hpp>

namespace moge {

using namespace weightport::sdk;

inline constexpr int64_t feature_layers = 4;
inline constexpr std::array stacks{"neck", "points_head", "mask_head", "normal_head"};

// The first release states its token range in pixels, which comes to a little more than ComfyUI's.
inline bool has_first_range(const Json& config) {
  return member(config, "trained_area_range") == Json({250'000, 500'000});
}

inline void tidy(const Input& /*input*/, const std::string& /*layout*/, Json& values) {
  if (has_first_range(values)) values.erase("trained_area_range");
  for (const char* name : stacks) {
    if (!member(values, name).is_object()) continue;
    Json& stack = values[name];
    stack.emplace("res_block_in_norm", "layer_norm");
    stack.emplace("res_block_hidden_norm", "group_norm");
    // The shapes show every other kind, but not this one from bilinear.
    const Json kinds = member(stack, "resamplers");
    stack["resamplers"] =
        std::find(kinds.begin(), kinds.end(), "nearest") != kinds.end() ? "nearest" : "bilinear";
  }
}

// A number stands for that many of the last layers. Null where the configuration is silent.
inline Json stated_layers(const Input& input, bool is_v2) {
  const Json& config = input.value("model_config");
  return member(is_v2 ? member(config, "encoder") : config, "intermediate_layers");
}

inline void add_v1_rows(const Input& input, const Model& model, ConfigTable& table) {
  const int64_t depth = model.count("n");
  const Json last = stated_layers(input, false).is_array()
                        ? Json({depth - 4, depth - 3, depth - 2, depth - 1})
                        : Json(feature_layers);
  table.rows.push_back({.keys = {"intermediate_layers", fixed(last)}});
  table.columns.front().exclusive = {{"num_tokens_range", {1200, 2500}},
                                     {"trained_area_range", nullptr},
                                     {"res_block_norm", "group_norm"},
                                     {"mask_threshold", 0.5}};
  table.columns.front().harmless = {"encoder", "dim_*",       "num_res_blocks",
                                    "last_*",  "output_mask", "split_head"};
}

inline void add_v2_rows(const Input& input, const Model& model, ConfigTable& table) {
  const int64_t step = model.count("n") / feature_layers;
  const bool are_last = model.count("n") == feature_layers && !stated_layers(input, true).is_array();
  table.rows.push_back(
      {.keys = {"encoder.intermediate_layers",
                fixed(are_last ? Json(feature_layers)
                               : Json({step - 1, 2 * step - 1, 3 * step - 1, 4 * step - 1}))}});
  ConfigColumn& column = table.columns.front();
  column.exclusive = {{"num_tokens_range", {1200, 3600}}};
  column.harmless = {"encoder.backbone", "encoder.dim_out", "scale_head"};
  for (const std::string stack : stacks) {
    const bool has_norms = input.contains(stack + ".res_blocks.0.0.layers.0.weight");
    const Json fixes = {{"activation", "relu"},
                        {"resamplers", "bilinear"},
                        {"res_block_in_norm", has_norms ? "layer_norm" : "none"},
                        {"res_block_hidden_norm", has_norms ? "group_norm" : "none"}};
    for (const auto& [key, value] : fixes.items())
      table.rows.push_back({.keys = {{sentence(stack, ".", key), Json()}, fixed(value)}});
    column.harmless.insert(column.harmless.end(), {stack + ".dim_*", stack + ".num_res_blocks"});
  }
}

inline void check_against_comfyui(const Input& input, const Model& model, bool is_v2, Plan& plan) {
  ConfigTable table{
      .columns = {{.layout = "original", .wrapped = "model_config", .ignores_unknown_keys = true},
                  {.layout = "comfyui"}},
      .rows = {{.keys = {{"remap_output", "linear"}, fixed("exp")}}},
      .tidy = tidy};
  const Json layers = stated_layers(input, is_v2);
  if (contradicts(layers.is_array() ? Json(layers.size()) : layers, feature_layers)) {
    plan.notes.push_back(
        sentence("ComfyUI builds ", feature_layers,
                 " feature projections, and will not load intermediate_layers = ", layers.dump()));
    table.columns.front().harmless = {"*"};
  } else {
    is_v2 ? add_v2_rows(input, model, table) : add_v1_rows(input, model, table);
  }
  plan.config = configure(table, input, model);

  if (input.source() == "original" && input.value("model_config").is_null())
    plan.notes.emplace_back(
        "assumed the remap_output and the feature layers of every release: there is no model_config");
  if (has_first_range(input.value("model_config")))
    plan.notes.emplace_back("unless told, ComfyUI scales an image to 2500 tokens, and MoGe to 2551");
  if (model.is("swiglu"))
    plan.notes.emplace_back("ComfyUI builds only the plain MLP, and will not load SwiGLU");
  for (const char* head : {"points_head.", "mask_head.", "scale_head."}) {
    if (is_v2 && input.under(head).empty())
      plan.notes.push_back(sentence("ComfyUI needs ", head, "*, which this model lacks"));
  }
}

}  // namespace moge
