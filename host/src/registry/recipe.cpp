#include "registry/recipe.hpp"

#include <algorithm>
#include <weightport/sdk.hpp>

#include "base/error.hpp"
#include "base/fields.hpp"
#include "registry/recipe_rules.hpp"
#include "tables/sizes.hpp"

namespace weightport {
namespace {

constexpr std::int64_t recipe_format = 1;
constexpr std::size_t longest_recipe_list = 64;

struct RecipeLayout {
  std::string name;
  std::vector<std::string> has;
  std::vector<std::string> lacks;
  std::string build;
  sdk::Rules rules;
};

class Recipe final : public sdk::Family {
 public:
  Recipe(sdk::Description description, std::vector<RecipeLayout> layouts)
      : description_(std::move(description)), layouts_(std::move(layouts)) {}

  sdk::Description describe() const override { return description_; }

  sdk::Match detect(const sdk::Input& input) const override {
    std::vector<sdk::Fingerprint> candidates;
    for (const RecipeLayout& layout : layouts_) {
      sdk::Fingerprint& marks = candidates.emplace_back(input, layout.name, input.first_part());
      for (const std::string& mark : layout.has) marks.has(mark);
      for (const std::string& mark : layout.lacks) marks.lacks(mark);
    }
    return sdk::best_of(input, candidates);
  }

  sdk::Plan plan(const sdk::Input& input) const override {
    sdk::Given given;
    std::string unset;
    for (const sdk::Option& option : description_.options) {
      if (const auto size = input.positive_setting(option.name)) {
        given.sizes[option.name] = *size;
      } else {
        unset += text_of("{}--set {}=N", unset.empty() ? "" : " or ", option.name);
      }
    }
    try {
      return convert_with(input, given);
    } catch (const sdk::detail::UnknownSize& error) {
      if (unset.empty()) throw;
      sdk::refuse(error.what(), ". Give ", unset);
    }
  }

 private:
  sdk::Plan convert_with(const sdk::Input& input, const sdk::Given& given) const {
    std::vector<std::pair<std::string, sdk::Rules>> rules;
    for (const RecipeLayout& layout : std::span(layouts_).subspan(1))
      rules.emplace_back(layout.name, layout.rules);
    const sdk::Tables tables(layouts_.front().name, rules);
    sdk::Plan plan = tables.write(input, tables.read(input, tables.whole_tensors(input), given));
    for (const RecipeLayout& layout : layouts_) {
      if (layout.name == input.target()) plan.build = layout.build;
    }
    return plan;
  }

  sdk::Description description_;
  std::vector<RecipeLayout> layouts_;  // the hub first
};

const Json::array_t& short_list(Fields& fields, std::string_view key) {
  const Json::array_t& list = fields.list(key);
  if (list.size() > longest_recipe_list) {
    fail(Failure::plugin, "'{}' has more than {} entries", key, longest_recipe_list);
  }
  return list;
}

std::vector<std::string> read_marks(Fields& fields, std::string_view key) {
  short_list(fields, key);
  std::vector<std::string> marks = fields.texts(key);
  for (const std::string& mark : marks) {
    check_length_of_name(mark);
    std::vector<std::string> indices;
    const sdk::detail::Pattern checked(mark, indices);
  }
  return marks;
}

RecipeLayout read_layout(Fields& fields, bool is_hub, RuleReader& reader) {
  RecipeLayout layout{.name = fields.text("name"),
                      .has = read_marks(fields, "has"),
                      .lacks = read_marks(fields, "lacks"),
                      .build = fields.text_or("build", "")};
  const Json::array_t& rules = fields.list("rules");
  fields.refuse_unknown();
  fields.require("has");
  if (is_hub != rules.empty()) {
    fail(Failure::plugin, "the first layout is the hub and has no 'rules'; every other one needs them");
  }
  reader.read(rules, layout.rules);
  return layout;
}

void check_recipe_format(Fields& fields) {
  if (fields.find("recipe") == nullptr) {
    fail(Failure::plugin, R"(it is not a recipe: it lacks the field "recipe": {})", recipe_format);
  }
  if (const std::int64_t format = fields.integer("recipe"); format != recipe_format) {
    fail(Failure::plugin, "it is a recipe of format {}, and this weightport reads format {}{}", format,
         recipe_format, format > recipe_format ? ". Upgrade weightport" : "");
  }
}

std::unique_ptr<const sdk::Family> read_recipe(const Json& json) {
  Fields fields(json, Failure::plugin);
  check_recipe_format(fields);
  sdk::Description description{.name = fields.text("name"),
                               .version = fields.text("version"),
                               .summary = fields.text_or("summary", "")};
  for (const Json& item : short_list(fields, "options")) {
    Fields option(item, Failure::plugin);
    description.options.push_back({option.text("name"), option.text_or("help", "")});
    option.refuse_unknown();
  }
  const Json::array_t& items = short_list(fields, "layouts");
  fields.refuse_unknown();
  if (items.size() < 2) fail(Failure::plugin, "'layouts' needs at least two entries");

  RuleReader reader;
  std::vector<RecipeLayout> layouts;
  for (const Json& item : items) {
    try {
      Fields layout(item, Failure::plugin);
      description.layouts.push_back({layout.text("name"), layout.text_or("extension", ".safetensors")});
      layouts.push_back(read_layout(layout, layouts.empty(), reader));
    } catch (const std::exception& error) {
      const Json& name = sdk::member(item, "name");
      fail(Failure::plugin, "layout {}: {}",
           name.is_string() ? quote(name.get<std::string>()) : std::to_string(layouts.size() + 1),
           escape(error.what()));
    }
  }
  for (const sdk::Option& option : description.options) {
    if (!reader.has_symbol(option.name)) {
      fail(Failure::plugin, "the option {} is not a symbol in any rule's shape", quote(option.name));
    }
  }
  return std::make_unique<const Recipe>(std::move(description), std::move(layouts));
}

}  // namespace

std::shared_ptr<const weightport_plugin> load_recipe(std::string_view text) {
  const Json json = parse_json(text, "the recipe", Failure::plugin);
  const auto exported = std::make_shared<const sdk::detail::Exported>(read_recipe(json));
  return {exported, exported->plugin()};
}

}  // namespace weightport
