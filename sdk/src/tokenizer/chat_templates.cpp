#include <algorithm>

#include "tokenizer/reading.hpp"
#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

using Templates = std::map<std::string, std::string>;

void add_named_template(std::string name, const Json& text, Templates& templates) {
  constexpr size_t longest_name = 200;
  constexpr size_t most_templates = 1000;
  if (name.empty() || name.size() > longest_name || templates.size() == most_templates)
    refuse("the tokenizer may have up to ", most_templates, " chat templates, with names of 1 to ",
           longest_name, " bytes");
  // The name becomes part of a key.
  std::ranges::replace_if(name, [](char c) { return !is_letter(c) && !is_digit(c); }, '_');
  if (!templates.emplace(name, as_text(text, "a chat_template")).second)
    refuse("the tokenizer has two chat templates named ", quote(name));
}

Templates templates_in_files(const Place& place) {
  Templates templates;
  const auto add = [&](const std::string& name, const std::string& file) {
    if (const auto bytes = place.file(file)) add_named_template(name, plain_text(*bytes, file), templates);
  };
  add("default", "chat_template.jinja");
  const std::string folder = "additional_chat_templates/";
  constexpr std::string_view ending = ".jinja";
  for (const std::string& name :
       Json::parse(place.file(folder).value_or("[]")).get<std::vector<std::string>>()) {
    if (name.ends_with(ending) && !name.starts_with('.'))
      add(name.substr(0, name.size() - ending.size()), folder + name);
  }
  return templates;
}

Templates templates_in(const Json& stated) {
  Templates templates;
  if (stated.is_array()) {
    for (const Json& each : stated)
      add_named_template(as_text(member(each, "name"), "a chat_template's name"), member(each, "template"),
                         templates);
  } else if (stated.is_object()) {
    for (const auto& [name, text] : as_object(stated, "chat_template"))
      add_named_template(name, text, templates);
  } else if (!stated.is_null()) {
    add_named_template("default", stated, templates);
  }
  return templates;
}

}  // namespace

void read_chat_templates(Reading& reading) {
  Templates& templates = reading.tokenizer.chat_templates;
  templates = templates_in_files(reading.place);
  if (templates.empty()) templates = templates_in(reading.setting("chat_template"));
  if (templates.empty())
    templates = templates_in(member(reading.place.json("chat_template.json"), "chat_template"));
}

}  // namespace weightport::sdk::detail::tokenizing
