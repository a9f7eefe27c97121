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
  Mark mark{checked_mark(fields.text("name")), read_shape(fields, "shape"), fields.text_or("because", "")};
  for (const auto& [key, names] : {std::pair("when", &mark.when), {"unless", &mark.unless}}) {
    for (const std::string& name : fields.text_or_texts(key)) names->push_back(checked_mark(name));
    if (names->size() > longest_list) misuse(quote(key), " has more than ", longest_list, " names");
  }
  fields.refuse_unknown();
  return mark;
}

void read_layout_outline(const Json& json, Outline& outline) {
  const bool is_the_owners = outline.marks.empty() && !outline.description.extends.empty();
  Fields fields(json);
  outline.description.layouts.push_back({fields.text("name"), fields.text_or("extension", ".safetensors")});
  LayoutMarks marks;
  for (const Json& mark : fields.list("has", longest_list)) marks.has.push_back(read_mark(mark));
  for (const Json& mark : fields.list("lacks", longest_list)) {
    marks.lacks.push_back(read_mark(mark));
    if (marks.lacks.back().shape.checked()) misuse("a mark in 'lacks' has no 'shape'");
  }
  marks.model_types = fields.text_or_texts("model_type");
  marks.optional_prefix = fields.text_or("optional_prefix", "");
  check_length(marks.optional_prefix);
  marks.spelling = read_spelling(fields, marks.model_types);
  marks.same_as = fields.text_or("same_as", "");
  constexpr std::array<std::string_view, 9> later{"rules", "config", "tied",   "folder", "wrapper",
                                                  "notes", "build",  "images", "untold"};
  fields.refuse_unknown(later);
  const bool has_marks = !marks.has.empty() || !marks.lacks.empty() || !marks.model_types.empty();
  if (!marks.same_as.empty()) {
    const size_t other = place_of_layout(outline, marks.same_as);
    if (other >= outline.marks.size() || !outline.marks[other].same_as.empty())
      misuse("'same_as' must name an earlier layout that has names of its own");
    if (has_marks) misuse("it has marks, but is the same as ", excerpt(marks.same_as));
  } else if (!is_the_owners) {
    fields.require("has");
  } else if (has_marks) {
    misuse("it has marks, but ", excerpt(outline.description.extends), " detects its own layouts");
  }
  outline.marks.push_back(std::move(marks));
}

Fingerprint fingerprint_of(const LayoutMarks& marks, const Input& input, const std::string& layout) {
  const std::string part = input.first_part();
  Fingerprint whole(input, layout, part);
  Fingerprint base(input, layout, part + base_prefix(marks.spelling, input));
  base.optional_prefix(marks.optional_prefix);
  const auto locate = [&](const std::string& mark) -> std::pair<Fingerprint&, std::string> {
    Fingerprint& owner = is_of_a_head(marks.spelling, mark) ? whole : base;
    const std::string other = other_spelling(marks.spelling, mark);
    return {owner, other != mark && owner.find(other) ? other : mark};
  };
  const auto is_there = [&](const std::string& mark) {
    const auto [owner, name] = locate(mark);
    return owner.find(name).has_value();
  };
  const auto counts = [&](const Mark& mark) {
    return std::ranges::all_of(mark.when, is_there) && std::ranges::none_of(mark.unless, is_there);
  };
  for (const Mark& mark : marks.has) {
    if (!counts(mark)) continue;
    const auto [owner, name] = locate(mark.name);
    const size_t objections = mark.meaning.empty() ? 0 : owner.match().against.size();
    owner.has(name, mark.shape);
    if (!mark.meaning.empty() && owner.match().against.size() > objections) owner.against(mark.meaning);
  }
  for (const Mark& mark : marks.lacks) {
    const auto [owner, name] = locate(mark.name);
    if (counts(mark)) owner.lacks(name, mark.meaning);
  }
  return base.with(whole).model_type(marks.model_types);
}

}  // namespace

size_t place_of_layout(const Outline& outline, std::string_view layout) {
  const std::vector<Layout>& layouts = outline.description.layouts;
  return static_cast<size_t>(std::ranges::find(layouts, layout, &Layout::name) - layouts.begin());
}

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
    const std::string& layout = outline.description.layouts[i].name;
    if (marks.same_as.empty()) {
      fingerprints.push_back(fingerprint_of(marks, input, layout));
      continue;
    }
    // Only the user can tell such a layout from the other.
    Fingerprint same = fingerprint_of(outline.marks[place_of_layout(outline, marks.same_as)], input, layout);
    if (same.match().score > 0 && input.source() == layout) fingerprints.push_back(std::move(same));
  }
  return best_of(input, fingerprints);
}

}  // namespace weightport::sdk::recipe
