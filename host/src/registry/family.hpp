// A family is the plugin that owns its name, and those that add layouts to it.
#pragma once

#include <string>
#include <vector>

#include "registry/registry.hpp"

namespace weightport {

// Moves to `skipped` each extension that has no family to stand on, or that repeats a layout of it.
void skip_stray_extensions(Registry& registry);

std::vector<std::string> family_layouts(const Registry& registry, std::string_view family);

// The plugin that brings this layout to the family, or null.
const Plugin* plugin_of_layout(const Registry& registry, std::string_view family, std::string_view layout);

struct Hop {
  const Plugin* plugin = nullptr;
  std::string source;
  std::string target;
};

// The fewest hops between two of a family's layouts; at least one.
std::vector<Hop> hops_between(const Registry& registry, std::string_view family, const std::string& source,
                              const std::string& target);

}  // namespace weightport
