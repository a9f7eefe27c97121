// The part of a recipe that only a conversion needs.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weightport/sdk/detail/recipe.hpp>

#include "recipe/configuration.hpp"
#include "recipe/outline.hpp"

namespace weightport::sdk::recipe {

// What a plan to one layout says beside its tensors.
struct Output {
  std::optional<Folder> folder{};
  std::optional<Wrapper> wrapper{};
  std::string build{};
  std::vector<std::string> notes{};
  Json images{};  // how this layout's releases prepare an image; null for a model of anything else
  Spelling spelling{};
};

struct Body {
  Tables tables;
  std::map<std::string, Output> outputs;  // by layout
  Configuration configuration;
  std::vector<std::string> settable_sizes;  // the options that are symbols
};

// `shared` are the files that were built in with the recipe.
Body read_body(const Json& recipe, const Outline& outline, std::span<const detail::RecipeFile> shared);

Plan plan_of(const Body& body, const Input& input);

}  // namespace weightport::sdk::recipe
