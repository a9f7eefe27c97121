#include "registry/family.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "base/text.hpp"

namespace weightport {
namespace {

std::span<const PluginLayout> own_layouts(const Plugin& plugin) {
  return std::span(plugin.layouts).subspan(plugin.extends.empty() ? 0 : 1);
}

// Empty if it can join the plugins that are there.
std::string objection_to(const Plugin& extension, const Registry& registry) {
  const Plugin* owner = find_plugin(registry, extension.extends);
  if (owner == nullptr || !owner->extends.empty()) {
    return text_of("it extends '{}', and no family has that name", extension.extends);
  }
  if (plugin_of_layout(registry, owner->name, extension.layouts.front().name) == nullptr) {
    return text_of("its first layout must be one of {}'s: {}", owner->name,
                   quote_some(family_layouts(registry, owner->name), 20));
  }
  for (const PluginLayout& layout : own_layouts(extension)) {
    if (const Plugin* other = plugin_of_layout(registry, owner->name, layout.name)) {
      return text_of("{} has the layout '{}' already, from {}", owner->name, layout.name,
                     escape(other->path.string()));
    }
  }
  return "";
}

// From a layout through each extension's first one, to a layout of the owner.
std::vector<Hop> hops_to_owner(const Registry& registry, std::string_view family, std::string layout) {
  std::vector<Hop> hops;
  while (true) {
    const Plugin* plugin = plugin_of_layout(registry, family, layout);
    if (plugin->extends.empty()) return hops;
    layout = hops.emplace_back(Hop{plugin, layout, plugin->layouts.front().name}).target;
  }
}

}  // namespace

void skip_stray_extensions(Registry& registry) {
  std::vector<Plugin> waiting;
  for (Plugin& plugin : std::exchange(registry.plugins, {})) {
    (plugin.extends.empty() ? registry.plugins : waiting).push_back(std::move(plugin));
  }
  // One may start from a layout that another adds.
  const auto can_join = [&](const Plugin& extension) { return objection_to(extension, registry).empty(); };
  for (auto next = waiting.begin(); (next = std::ranges::find_if(waiting, can_join)) != waiting.end();) {
    registry.plugins.push_back(std::move(*next));
    waiting.erase(next);
  }
  for (const Plugin& stray : waiting) registry.skipped.push_back({stray.path, objection_to(stray, registry)});
}

std::vector<std::string> family_layouts(const Registry& registry, std::string_view family) {
  std::vector<std::string> names;
  for (const Plugin& plugin : registry.plugins) {
    if (plugin.family() != family) continue;
    for (const PluginLayout& layout : own_layouts(plugin)) names.push_back(layout.name);
  }
  return names;
}

const Plugin* plugin_of_layout(const Registry& registry, std::string_view family, std::string_view layout) {
  // An extension stands after the plugin whose layout it starts from.
  const auto found = std::ranges::find_if(registry.plugins, [&](const Plugin& plugin) {
    return plugin.family() == family && find_layout(plugin, layout) != nullptr;
  });
  return found == registry.plugins.end() ? nullptr : &*found;
}

std::vector<Hop> hops_between(const Registry& registry, std::string_view family, const std::string& source,
                              const std::string& target) {
  if (source == target) return {{plugin_of_layout(registry, family, source), source, target}};
  std::vector<Hop> hops = hops_to_owner(registry, family, source);
  std::vector<Hop> back = hops_to_owner(registry, family, target);
  // Two hops of one plugin are one, and one that ends where it starts is none.
  const auto append = [&](Hop hop) {
    if (!hops.empty() && hops.back().plugin == hop.plugin) {
      hop.source = hops.back().source;
      hops.pop_back();
    }
    if (hop.source != hop.target) hops.push_back(std::move(hop));
  };
  append({find_plugin(registry, family), hops.empty() ? source : hops.back().target,
          back.empty() ? target : back.back().target});
  for (auto hop = back.rbegin(); hop != back.rend(); ++hop) append({hop->plugin, hop->target, hop->source});
  return hops;
}

}  // namespace weightport
