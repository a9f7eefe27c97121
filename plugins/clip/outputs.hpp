// What stands beside the tensors of a CLIP or a SigLIP: configuration, image processor and tokenizer.
#pragma once

#include <algorithm>
#include <string>

#include "clip/config.hpp"
#include "clip/images.hpp"

namespace clip {

// What a family adds to the shared work.
struct Particulars {
  ConfigTable table;
  const char* open_clip_class;
  Json images;  // its releases' preprocess_cfg
  // Rewrites the rows' own keys in open_clip's words.
  void (*spell)(Json& model_cfg, const Model& model, Plan& plan);
};

// Pixels beyond the last whole patch are ignored, so several sizes fit the same tensors.
inline int64_t image_size(const ConfigTable& table, const Input& input, const Model& model) {
  const int64_t covered = model.size(grid) * model.size(patch);
  const Json told = stated(table, input, "image_size");
  const int64_t size = told.is_null() ? covered : told.get<int64_t>();
  if (size / model.size(patch) != model.size(grid)) {
    refuse("image_size is ", size, ", but the tensors have positions for ", model.size(grid), " x ",
           model.size(grid), " patches of ", model.size(patch), " pixels. Give --set image_size=", covered);
  }
  return size;
}

// The target's configuration under the rows' keys, also where an inherited file has its own spelling.
inline Json settled_values(const ConfigTable& table, const Input& input, const Config& config) {
  Json values = config.values();
  for (const ConfigRow& row : table.rows) {
    std::string key = row.keys[input.target() == open_clip ? 1 : 0].name;
    const Json value = key.empty() ? Json() : stated(table, input, key);
    std::ranges::replace(key, '.', '/');
    if (const Json::json_pointer place("/" + key); !value.is_null()) values[place] = value;
  }
  return values;
}

inline std::string constructor(const char* open_clip_class, const Config& config) {
  std::string arguments;
  for (const auto& [key, value] : config.values()["model_cfg"].items()) {
    if (key != "custom_text")
      arguments += sentence(arguments.empty() ? "" : ", ", key, "={model_cfg.", key, "}");
  }
  return build_line(sentence("open_clip.", open_clip_class, "(", arguments, ")"), config);
}

inline void finish_for_open_clip(const Particulars& family, const Input& input, const Model& model,
                                 Plan& plan) {
  Json model_cfg = settled_values(family.table, input, *plan.config)["model_cfg"];
  model_cfg.erase("nonscalar_logit_scale");
  family.spell(model_cfg, model, plan);
  plan.config->put("model_cfg", model_cfg);
  plan.folder = Folder{.weights = "open_clip_model.safetensors", .shards = false};
  if (model_cfg["text_cfg"].contains("hf_tokenizer_name")) {
    plan.folder->wants = {{"a tokenizer",
                           {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "merges.txt",
                            "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}}};
  }
  if (plan.config->needs().empty()) plan.build = constructor(family.open_clip_class, *plan.config);
}

inline void finish_for_transformers(const Particulars& family, const Input& input, Plan& plan) {
  const Json values = settled_values(family.table, input, *plan.config);
  for (const Tower* tower : {&text, &vision}) {
    plan.config->put(tower->name + "_config", member(values, tower->name + "_config"));
    plan.config->remove(tower->name + "_config_dict");
  }
  plan.folder =
      Folder{.wants = {{"a tokenizer", {"tokenizer.json", "vocab.json", "spiece.model", "tokenizer.model"}}}};
}

inline Plan plan_with(const Particulars& family, const Tables& tables, const Input& input,
                      const Model& model) {
  Plan plan = tables.write(input, model);
  plan.config = configure(family.table, input, model);
  const int64_t size = image_size(family.table, input, model);
  if (input.target() == open_clip) {
    finish_for_open_clip(family, input, model, plan);
    add_preprocess_cfg(input, family.images, size, plan);
  } else {
    finish_for_transformers(family, input, plan);
    add_processor(family.table, input, family.images, plan);
  }
  return plan;
}

}  // namespace clip
