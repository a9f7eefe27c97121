#include "recipe/outline.hpp"

#include "recipe/shapes.hpp"
#include "tables/pattern.hpp"

namespace weightport::sdk::recipe {
namespace {

using Keys = std::initializer_list<std::string_view>;

void refuse_newer_fields(const Json& object, Keys keys) {
  for (const std::string_view key : keys) {
    if (object.contains(key)) misuse("unknown field ", quote(key), R"(. It needs "recipe": 2)");
  }
}

std::string checked_mark(std::string mark) {
  check_length(mark);
  std::vector<std::string> indices;
  const detail::Pattern checked(mark, indices);
  return mark;
}

Mark read_mark(const Json& json) {
  if (json.is_string()) return {checked_mark(json.get<std::string>())};
  if (!json.is_object())
    misuse("a mark is a name, or an object with 'name' and 'shape', not ", excerpt(detail::json_text(json)));
  Fields fields(json);
  Mark mark{checked_mark(fields.text("name")), read_shape(fields, "shape")};
  fields.refuse_unknown();
  return mark;
}

void read_layout_outline(const Json& json, Outline& outline) {
  const bool is_the_owners = outline.marks.empty() && !outline.description.extends.empty();
  Fields fields(json);
  outline.description.layouts.push_back({fields.text("name"), fields.text_or("extension", ".safetensors")});
  LayoutMarks marks;
  for (const Json& mark : fields.list("has", longest_list)) marks.has.push_back(read_mark(mark));
  fields.list("lacks", longest_list);
  for (const std::string& mark : fields.texts("lacks")) marks.lacks.push_back(checked_mark(mark));
  marks.model_types = fields.text_or_texts("model_type");
  marks.optional_prefix = fields.text_or("optional_prefix", "");
  check_length(marks.optional_prefix);
  constexpr std::array<std::string_view, 7> later{"rules",   "config", "tied", "folder",
                                                  "wrapper", "notes",  "build"};
  fields.refuse_unknown(later);
  if (!is_the_owners) {
    fields.require("has");
  } else if (!marks.has.empty() || !marks.lacks.empty() || !marks.model_types.empty()) {
    misuse("it has marks, but ", excerpt(outline.description.extends), " detects its own layouts");
  }
  outline.marks.push_back(std::move(marks));
}

}  // namespace

Json migrated(Json recipe) {
  Fields fields(recipe);
  if (fields.find("recipe") == nullptr)
    misuse(R"(it is not a recipe: it lacks the field "recipe": )", newest_format);
  const int64_t format = fields.integer("recipe");
  if (format == newest_format) return recipe;
  if (format != 1) {
    misuse("it is a recipe of format ", format, ", and this weightport reads formats 1 to ", newest_format,
           format > newest_format ? ". Upgrade weightport" : "");
  }

  // Format 1 had fewer fields, and always a default route from the first layout to the second.
  refuse_newer_fields(recipe, {"extends", "default_route", "blocks", "shared", "config"});
  Json route = Json::array();
  for (const Json& layout : fields.list("layouts")) {
    refuse_newer_fields(layout,
                        {"model_type", "optional_prefix", "tied", "folder", "wrapper", "config", "notes"});
    if (const Json& name = member(layout, "name"); route.size() < 2 && name.is_string())
      route.push_back(name);
  }
  recipe["default_route"] = std::move(route);
  recipe["recipe"] = newest_format;
  return recipe;
}

Outline read_outline(const Json& recipe) {
  Fields fields(recipe);
  Outline outline{.description = {.name = fields.text("name"),
                                  .version = fields.text("version"),
                                  .summary = fields.text_or("summary", ""),
                                  .default_route = fields.texts("default_route"),
                                  .extends = fields.text_or("extends", "")},
                  .marks = {}};
  for (const Json& item : fields.list("options", longest_list)) {
    Fields option(item);
    outline.description.options.push_back({option.text("name"), option.text_or("help", "")});
    option.refuse_unknown();
  }
  const Json::array_t& layouts = fields.list("layouts", longest_list);
  constexpr std::array<std::string_view, 4> elsewhere{"recipe", "blocks", "shared", "config"};
  fields.refuse_unknown(elsewhere);
  if (layouts.size() < 2) misuse("'layouts' needs at least two entries");

  for (const Json& layout : layouts) {
    const Json& name = member(layout, "name");
    within("layout " +
               (name.is_string() ? excerpt(name.get<std::string>()) : sentence(outline.marks.size() + 1)),
           [&] { read_layout_outline(layout, outline); });
  }
  return outline;
}

Match best_match(const Outline& outline, const Input& input) {
  std::vector<Fingerprint> fingerprints;
  for (size_t i = 0; i < outline.marks.size(); ++i) {
    const LayoutMarks& marks = outline.marks[i];
    Fingerprint& fingerprint =
        fingerprints.emplace_back(input, outline.description.layouts[i].name, input.first_part());
    fingerprint.optional_prefix(marks.optional_prefix);
    for (const Mark& mark : marks.has) fingerprint.has(mark.name, mark.shape);
    for (const std::string& mark : marks.lacks) fingerprint.lacks(mark);
    fingerprint.model_type(marks.model_types);
  }
  return best_of(input, fingerprints);
}

}  // namespace weightport::sdk::recipe
