#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "registry/plugin.hpp"

namespace weightport {

struct SkippedPlugin {
  std::filesystem::path path;
  std::string reason;
};

struct Registry {
  std::vector<Plugin> plugins;  // with unique names
  std::vector<SkippedPlugin> skipped;
  std::vector<std::filesystem::path> searched;
};

// Loads libraries (*.so) and recipes (*.json). Throws only for a place that was asked for and is not there.
Registry load_plugins(const HostOptions& options);

// Other text once load_plugins would find other files, or the same ones changed. It loads nothing.
std::string plugins_mark(const HostOptions& options);

const Plugin* find_plugin(const Registry& registry, std::string_view name);

// Lines for a message: which plugins there are, where they were looked for, and which were skipped.
std::string search_account(const Registry& registry);

bool is_recipe(const std::filesystem::path& path);

}  // namespace weightport
