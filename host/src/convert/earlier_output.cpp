#include "convert/earlier_output.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/input_file.hpp"
#include "base/python_json.hpp"
#include "conventions/model_folders.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

bool is_shard_of(const fs::path& whole, std::string name) {
  constexpr std::size_t number_length = std::string_view("-00001-of-00002").size();
  const std::size_t start = whole.stem().native().size();
  for (std::size_t i = start; i < std::min(name.size(), start + number_length); ++i) {
    if (name[i] >= '1' && name[i] <= '9') name[i] = '0';
  }
  return name == shard_name(whole, 0, 0);
}

// Null unless it is there and is a JSON object.
Json config_at(const fs::path& path) {
  try {
    return parse_python_json(read_text(path, 256'000'000), "");
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

std::string index_name(const std::string& weights_name) { return weights_name + ".index.json"; }

std::string shard_name(const fs::path& weights_name, std::size_t number, std::size_t count) {
  return text_of("{}-{:05}-of-{:05}{}", weights_name.stem().string(), number, count,
                 weights_name.extension().string());
}

std::vector<fs::path> earlier_output(const OutputPlace& place) {
  std::vector<fs::path> weights;
  std::vector<fs::path> configs;
  std::vector<fs::path> companions;
  bool holds_model = false;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(place.folder.empty() ? "." : place.folder, absent)) {
    const std::string name = entry.path().filename();
    const bool is_weights = name == place.weights_name || name == index_name(place.weights_name) ||
                            is_shard_of(place.weights_name, name) ||
                            (place.is_models_own && is_loaders_name(name));
    holds_model = holds_model || is_weights;
    if (place.stay.contains(name)) continue;
    if (is_weights) {
      weights.insert(name.ends_with(".json") ? weights.begin() : weights.end(), place.folder / name);
    } else if (place.is_models_own && (is_config_name(name) || name == pipeline_index)) {
      configs.push_back(place.folder / name);
    } else if (place.replaces_model && is_companion_name(name)) {
      companions.push_back(place.folder / name);
    }
  }
  // Any program may have a config.json.
  if (!holds_model)
    std::erase_if(configs, [](const fs::path& path) { return !is_model_config(config_at(path)); });
  configs.insert(configs.end(), companions.begin(), companions.end());
  configs.insert(configs.end(), weights.begin(), weights.end());
  return configs;
}

bool holds_another_model(const fs::path& config_file, const std::string& config_text) {
  const Json earlier = config_at(config_file);
  const Json later = Json::accept(config_text) ? Json::parse(config_text) : Json();
  return earlier.is_object() && later.is_object() && !describe_one_model(earlier, later);
}

}  // namespace weightport
