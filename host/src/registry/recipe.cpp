#include "registry/recipe.hpp"

#include <stdexcept>
#include <weightport/sdk/detail/recipe.hpp>

#include "base/error.hpp"

namespace weightport {

std::shared_ptr<const weightport_plugin> load_recipe(std::string text) {
  try {
    return sdk::detail::load_recipe(std::move(text));
  } catch (const std::logic_error& error) {
    fail(Failure::plugin, "{}", escape(error.what()));
  }
}

std::string recipe_fault(const weightport_plugin& plugin) {
  return escape(sdk::detail::recipe_fault(plugin));
}

}  // namespace weightport
