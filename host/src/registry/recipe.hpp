// The SDK reads a recipe and puts it behind the plugin ABI, so the rest of the host cannot tell it from a
// library.
#pragma once

#include <weightport/plugin.h>

#include <memory>
#include <string>

namespace weightport {

// Reads no more than detection needs. Throws Failure::plugin for a fault in that.
std::shared_ptr<const weightport_plugin> load_recipe(std::string text);

// Reads the rest of a recipe, or of a library that was built from one, and gives the first fault with its
// place. Empty if there is none, and for any other plugin.
std::string recipe_fault(const weightport_plugin& plugin);

}  // namespace weightport
