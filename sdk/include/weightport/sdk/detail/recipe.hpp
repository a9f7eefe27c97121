// A recipe is a family as a JSON file (docs/rules.md). It is read into the SDK's own tables and put behind
// the plugin ABI, so that a host cannot tell it from any other plugin.
#pragma once

#include <weightport/plugin.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace weightport::sdk::detail {

// Reads the description and the marks, and throws std::logic_error for a fault in them. The rest waits until
// the marks match or a plan is asked for.
std::shared_ptr<const weightport_plugin> load_recipe(std::string text);

// The first fault of a recipe, loaded or built into a library, with its place. Empty for any other plugin.
std::string recipe_fault(const weightport_plugin& plugin);

struct RecipeFile {
  std::string_view name;
  std::string_view text;
};

// The entry of a library that is built from a recipe, which is followed by the files that it names in
// "shared".
const weightport_plugin* recipe_entry(std::span<const RecipeFile> files) noexcept;

}  // namespace weightport::sdk::detail
