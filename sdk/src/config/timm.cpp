// What timm saves beside a model: a config.json, or its training script's arguments.
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <weightport/sdk/vision.hpp>

#include "config/documents.hpp"
#include "config/values.hpp"

namespace weightport::sdk {
namespace {

bool is_empty_text(const Json& value) { return value.is_string() && value.get<std::string>().empty(); }

// clang-format off
constexpr std::array common_timm_arguments{
    // What the tensors show, and a file may have kept from before a fine-tune.
    "num_classes", "mlp_ratio",
    // What only training or the first values depend on.
    "drop_rate", "drop_path_rate", "drop_block_rate", "pos_drop_rate", "patch_drop_rate", "proj_drop_rate",
    "attn_drop_rate", "weight_init", "fix_init", "head_init_scale", "zero_init_last",
    // Which images the class accepts, and how it is built.
    "dynamic_img_size", "dynamic_img_pad", "strict_img_size", "pretrained", "scriptable", "exportable",
};
// clang-format on

// Those of the entries that match, the least specific first.
std::vector<const Json*> entries_for(const Json& architectures, const std::string& architecture) {
  // Matching backtracks, and the name comes from a stranger's file.
  constexpr size_t longest = 200;
  if (architecture.size() > longest) return {};
  std::multimap<size_t, const Json*> by_length;
  for (const auto& [names, entry] : architectures.get_ref<const Json::object_t&>()) {
    for (const auto word : std::views::split(names, ' ')) {
      const std::string pattern(word.begin(), word.end());
      if (fnmatch(pattern.c_str(), architecture.c_str(), 0) == 0) by_length.emplace(pattern.size(), &entry);
    }
  }
  std::vector<const Json*> entries;
  for (const auto& [length, entry] : by_length) entries.push_back(entry);
  return entries;
}

}  // namespace

ConfigColumn timm_column(const Json& architectures, const std::vector<std::string>& harmless) {
  for (const Json& entry : architectures) {
    if (!entry.is_object() && !entry.is_string())
      detail::misuse("an architecture has an object of arguments, or a sentence on why it is a look-alike");
  }
  ConfigColumn column{.layout = "timm",
                      .file = "config.json",
                      .harmless = harmless,
                      .is_written = false,
                      .timm_architectures = architectures};
  column.harmless.insert(column.harmless.end(), common_timm_arguments.begin(), common_timm_arguments.end());
  return column;
}

ConfigKey timm_activation() {
  ConfigKey key("act_layer", "gelu");
  for (const char* same : {"gelu", "quick_gelu", "relu", "relu6", "leaky_relu", "silu", "swish", "mish"})
    key.words.emplace_back(same, same);
  for (const char* tanh : {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"})
    key.words.emplace_back(tanh, "gelu_tanh");
  key.words.emplace_back("gelu_python", "gelu");
  return key;
}

void square_sides(const Input& /*input*/, const std::string& /*layout*/, Json& values) {
  for (const char* key : {"image_size", "img_size", "patch_size", "window_size", "ref_feat_shape"}) {
    const Json sides = member(values, key);
    if (sides.is_array() && sides.size() == 2 && sides[0] == sides[1]) values[key] = sides[0];
  }
}

const Json& detail::timm_pretrained(const Json& file) {
  return file.contains("pretrained_cfg") ? member(file, "pretrained_cfg") : file;
}

Json detail::timm_training_run(const Input& input) {
  const Json& arguments = input.value("args");
  const Json& name = input.value("arch");
  // A name with a colon is a place, such as a hub's repository.
  if (input.value("version") != 2 || !name.is_string() || member(arguments, "model") != name ||
      name.get_ref<const std::string&>().find(':') != std::string::npos)
    return {};
  Json run = {{"architecture", name},
              {"model_args", member(arguments, "model_kwargs")},
              {"global_pool", member(arguments, "gp")}};
  for (const char* key : {"mean", "std", "interpolation", "crop_pct", "crop_mode", "input_size"}) {
    if (!is_empty_text(member(arguments, key))) run[key] = member(arguments, key);
  }
  if (const Json& side = member(arguments, "img_size");
      member(run, "input_size").is_null() && !side.is_null())
    run["input_size"] = Json::array({nullptr, side, side});
  return run;
}

bool detail::read_timm_document(const ConfigColumn& column, Document& document) {
  const Json& file = *document.written;
  const Json& name = member(file, "architecture");
  if (!name.is_string()) return false;

  Json values = Json::object();
  if (const Json& size = member(timm_pretrained(file), "input_size"); size.is_array() && size.size() == 3)
    values["img_size"] = Json::array({size[1], size[2]});
  const auto& tagged = name.get_ref<const std::string&>();
  const auto entries = entries_for(column.timm_architectures, tagged.substr(0, tagged.find('.')));
  const std::string named = sentence(document.name, " has architecture = ", abridged(name));
  if (entries.empty())
    document.doubt =
        named + ", which this family does not know. It may compute otherwise with the same tensors";
  for (const Json* entry : entries) {
    if (entry->is_string()) {
      document.doubt = sentence(named, ": ", entry->get<std::string>());
    } else {
      values.update(*entry);
    }
  }
  for (const auto& [key, value] : values.items()) document.usual_keys.push_back(key);

  const auto take = [&](const std::string& key, const Json& value) {
    if (value.is_null()) return;
    values[key] = value;
    std::erase(document.usual_keys, key);
  };
  take("global_pool", member(file, "global_pool"));
  if (const Json& arguments = member(file, "model_args"); arguments.is_object()) {
    for (const auto& [key, value] : arguments.items()) take(key, value);
  } else if (!arguments.is_null()) {
    refuse(document.name, " has model_args = ", abridged(arguments), ", but an object was expected");
  }
  // With neither pooling nor a head, it gives the features that every layout's model has.
  if (is_empty_text(member(values, "global_pool")) && member(file, "num_classes") == 0)
    values.erase("global_pool");

  document.values = Json::object();
  for (const auto& [key, value] : values.items()) {
    if (!is_harmless(column, key)) document.values[key] = value;
  }
  std::erase_if(document.usual_keys, [&](const std::string& key) { return is_harmless(column, key); });
  return true;
}

}  // namespace weightport::sdk
