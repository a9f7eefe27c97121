// A recipe is a family as a JSON file (docs/plugins.md). It is read into the SDK's own rule tables and put
// behind the plugin ABI, so the rest of the host cannot tell it from a library.
#pragma once

#include <weightport/plugin.h>

#include <memory>
#include <string_view>

namespace weightport {

// Checks every rule. Throws an Error that names the rule.
std::shared_ptr<const weightport_plugin> load_recipe(std::string_view text);

}  // namespace weightport
