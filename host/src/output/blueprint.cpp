#include "output/blueprint.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/installation.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

constexpr std::uint64_t usual_shard_size = 5'000'000'000;
constexpr std::size_t shard_number_length = std::string_view("-00001-of-00002").size();

std::string shard_name(const std::filesystem::path& whole, std::size_t number, std::size_t count) {
  return text_of("{}-{:05}-of-{:05}{}", whole.stem().string(), number, count, whole.extension().string());
}

bool is_shard_of(const std::filesystem::path& whole, std::string name) {
  const std::size_t start = whole.stem().native().size();
  for (std::size_t i = start; i < std::min(name.size(), start + shard_number_length); ++i) {
    if (name[i] >= '1' && name[i] <= '9') name[i] = '0';
  }
  return name == shard_name(whole, 0, 0);
}

// In the plan's order. A tensor that is larger than the limit has a shard to itself.
std::vector<Shard> cut_into_shards(const Plan& plan, const std::string& weights_name, std::uint64_t limit) {
  std::vector<Shard> shards{{.name = weights_name}};
  std::uint64_t filled = 0;
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    const std::uint64_t bytes = byte_size(plan.tensors[i]);
    if (shards.back().count > 0 && filled + bytes > limit) {
      shards.push_back({.first = i});
      filled = 0;
    }
    filled = checked_add(filled, bytes);
    ++shards.back().count;
  }
  if (shards.size() > most_shards) {
    fail(Failure::limit, "that makes {} shards, and the limit is {}. Raise --max-shard-size", shards.size(),
         most_shards);
  }
  for (std::size_t i = 0; shards.size() > 1 && i < shards.size(); ++i) {
    shards[i].name = shard_name(weights_name, i + 1, shards.size());
  }
  return shards;
}

std::string index_text(const Plan& plan, const std::vector<Shard>& shards) {
  Json places = Json::object();
  std::uint64_t total = 0;
  for (const Shard& shard : shards) {
    for (const TensorInfo& tensor : std::span(plan.tensors).subspan(shard.first, shard.count)) {
      places[tensor.name] = shard.name;
      total = checked_add(total, byte_size(tensor));
    }
  }
  return json_text({{"metadata", {{"total_size", total}}}, {"weight_map", std::move(places)}}, 2) + "\n";
}

// No path or time, so that the same input gives the same bytes anywhere.
std::map<std::string, std::string> output_metadata(const Plan& plan,
                                                   std::map<std::string, std::string> metadata) {
  metadata.try_emplace("format", "pt");
  metadata["weightport.version"] = host_version();
  if (const Route& route = plan.route; !route.family.empty()) {
    metadata["format"] = "pt";
    metadata["weightport.family"] = route.family;
    metadata["weightport.plugin_version"] = route.plugin_version;
    metadata["weightport.source"] = route.source;
    metadata["weightport.target"] = route.target;
  }
  for (const auto& [key, value] : plan.metadata) {
    if (value) {
      metadata[key] = *value;
    } else {
      metadata.erase(key);
    }
  }
  return metadata;
}

void ask_for(const std::vector<Reasoned>& needs, std::string_view what) {
  std::string questions;
  for (const Reasoned& need : needs) {
    questions += text_of("\n  --set {}=...: {}", escape(need.name), escape(need.reason));
  }
  if (!needs.empty())
    fail(Failure::ambiguous, "{} needs what the input does not tell. Give:{}", what, questions);
}

}  // namespace

bool names_folder(const std::filesystem::path& output) {
  std::error_code absent;
  return !output.has_filename() || (!output.has_extension() && std::filesystem::is_directory(output, absent));
}

Blueprint draw_blueprint(const Plan& plan, const PlannedFolder& folder,
                         const std::map<std::string, std::string>& input_metadata,
                         const std::filesystem::path& output, std::uint64_t max_shard_size) {
  const bool is_folder = names_folder(output);
  const std::filesystem::path weights = is_folder ? output / folder.weights : output;
  Blueprint blueprint{.folder = weights.parent_path(),
                      .weights_name = weights.filename(),
                      .replaces_other_shards = is_folder || max_shard_size != 0,
                      .writer = &writer_for(weights),
                      .metadata = output_metadata(plan, input_metadata)};
  if (plan.wrapper && blueprint.writer->keeps_wrapper) {
    ask_for(plan.wrapper->needs, "the wrapper around a PyTorch file of this layout");
    blueprint.wrapper = {plan.wrapper->key, plan.wrapper->beside};
  }
  if (is_folder) ask_for(folder.needs, "the folder's configuration");

  const bool loads_shards = !blueprint.wrapper && (!is_folder || folder.shards);
  if (max_shard_size == 0) max_shard_size = is_folder && loads_shards ? usual_shard_size : largest_size;
  blueprint.shards = cut_into_shards(plan, blueprint.weights_name, max_shard_size);
  if (blueprint.shards.size() > 1) {
    if (!loads_shards) {
      fail(Failure::unsupported, "the layout {} is loaded from one file. Leave out --max-shard-size",
           quote(plan.route.target));
    }
    blueprint.texts.push_back({index_name(blueprint.weights_name), index_text(plan, blueprint.shards)});
  }
  return blueprint;
}

std::string index_name(const std::string& weights_name) { return weights_name + ".index.json"; }

std::vector<std::filesystem::path> earlier_output(const std::filesystem::path& folder,
                                                  const std::string& weights_name,
                                                  const std::vector<std::string>& shards) {
  std::vector<std::filesystem::path> files;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder.empty() ? "." : folder, absent)) {
    const std::string name = entry.path().filename();
    if (name == index_name(weights_name)) {
      files.insert(files.begin(), folder / name);
    } else if ((name == weights_name || is_shard_of(weights_name, name)) &&
               !std::ranges::binary_search(shards, name)) {
      files.push_back(folder / name);
    }
  }
  return files;
}

std::vector<std::string> shard_names(const Blueprint& blueprint) {
  std::vector<std::string> names;
  names.reserve(blueprint.shards.size());
  for (const Shard& shard : blueprint.shards) names.push_back(shard.name);
  return names;
}

}  // namespace weightport
