// The host's side of the plugin ABI. Nothing that a plugin says is trusted to be well formed.
#pragma once

#include <weightport/plugin.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>
#include <weightport/host.hpp>

#include "base/json.hpp"
#include "plan/expression.hpp"
#include "tensor/dense.hpp"

namespace weightport {

struct PluginLayout {
  std::string name;
  std::string extension;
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
};

// Checks the entry and reads its description. Throws Failure::plugin.
Plugin describe_plugin(std::filesystem::path path, std::shared_ptr<const weightport_plugin> entry);

const PluginLayout* find_layout(const Plugin& plugin, std::string_view name);
std::vector<std::string> layout_names(const Plugin& plugin);

// What detect and plan are shown. It points into the index's tensors.
struct PluginInput {
  PluginInput(const TensorIndex& index, const Json& context_object);

  std::vector<weightport_tensor_info> tensors;
  std::string context;
};

// These throw Failure::misfit where the plugin refuses, and Failure::plugin where it fails.
Detection call_detect(const Plugin& plugin, const PluginInput& input);
Json call_plan(const Plugin& plugin, const PluginInput& input,
               const std::function<Json(const Json& question)>& answer);
void call_convert(const Plugin& plugin, const op::Custom& step, std::span<DenseTensor> inputs,
                  DenseTensor& output);

}  // namespace weightport
