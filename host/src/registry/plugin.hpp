// The host's side of the plugin ABI. Nothing that a plugin says is trusted to be well formed.
#pragma once

#include <weightport/plugin.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weightport/host.hpp>

#include "base/json.hpp"
#include "plan/tensor_index.hpp"
#include "tensor/dense.hpp"

namespace weightport {

struct PluginLayout {
  std::string name;
  std::string extension;
  std::vector<std::string> quantizations;
};

struct PluginOption {
  std::string name;
  std::string help;
};

struct Plugin {
  std::filesystem::path path;
  std::shared_ptr<const weightport_plugin> entry;
  std::string name;
  std::string version;
  std::string summary;
  std::vector<PluginLayout> layouts;
  std::vector<std::string> default_route;  // none, or the source and the target
  std::vector<PluginOption> options;
  bool takes_template = false;
  bool asks_for_files = false;
  std::vector<std::string> merges_into;  // if it reads adapters: the layouts whose names they have
  std::string extends;                   // the family to which it adds all its layouts but the first

  const std::string& family() const { return extends.empty() ? name : extends; }
};

// Checks the entry and reads its description. Throws Failure::plugin.
Plugin describe_plugin(std::filesystem::path path, std::shared_ptr<const weightport_plugin> entry);

const PluginLayout* find_layout(const Plugin& plugin, std::string_view name);
std::vector<std::string> layout_names(const Plugin& plugin);

using Answerer = std::function<Json(const Json& question)>;
using FileReader = std::function<std::optional<std::string>(const std::string& name, bool in_base)>;

// What detect and plan are shown. It points into the index's tensors.
struct PluginInput {
  PluginInput(const TensorIndex& index, const Json& context_object);

  std::vector<weightport_tensor_info> tensors;
  std::string context;
  // The same with the configurations in it, for a plugin that does not ask for files.
  std::function<const std::string&()> context_with_configs;
  Answerer about_files;
  Answerer about_values;
  FileReader read_file;
};

// These throw Failure::misfit where the plugin refuses, and Failure::plugin where it fails.
Detection call_detect(const Plugin& plugin, const PluginInput& input);
std::string call_plan(const Plugin& plugin, const PluginInput& input);
void call_convert(const Plugin& plugin, const std::string& step, const std::string& arguments,
                  std::span<DenseTensor> inputs, DenseTensor& output);

}  // namespace weightport
