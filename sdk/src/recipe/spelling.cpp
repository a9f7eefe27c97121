#include "recipe/spelling.hpp"

#include <algorithm>

#include "recipe/outline.hpp"

namespace weightport::sdk::recipe {
namespace {

// A part that starts with a dot may stand anywhere, and any other only at the start.
bool has_part(std::string_view name, std::string_view part) {
  return part.starts_with('.') ? name.find(part) != std::string_view::npos : name.starts_with(part);
}

void replace_part(std::string& name, const std::string& part, const std::string& with) {
  if (has_part(name, part)) name.replace(name.find(part), part.size(), with);
}

// Keeps the reasons for what was dropped.
template <class Rename>
void rename_all(Tensors& tensors, const Rename& rename) {
  std::vector<std::pair<std::string, std::string>> changes;
  for (const auto& [name, tensor] : tensors) {
    if (std::string other = rename(name); other != name) changes.emplace_back(name, std::move(other));
  }
  for (const auto& [from, to] : changes) tensors.rename(from, to);
}

}  // namespace

Spelling read_spelling(Fields& layout, const std::vector<std::string>& model_types) {
  Spelling spelling;
  for (const auto& [prefix, ending] : layout.object("heads")) {
    check_length(prefix);
    if (!ending.is_string()) misuse("the head ", excerpt(prefix), " needs the ending of its class's name");
    spelling.heads[prefix] = ending.get<std::string>();
  }
  if (spelling.heads.size() > longest_list) misuse("it has more than ", longest_list, " 'heads'");
  if (!spelling.heads.empty()) {
    if (model_types.empty()) misuse("'heads' needs a 'model_type', which is the base model's prefix");
    for (const std::string& type : model_types) spelling.base_prefixes.push_back(type + ".");
  }
  for (const Json& pair : layout.list("read_as", longest_list)) {
    const auto is_part = [](const Json& part) {
      return part.is_string() && !part.get<std::string>().empty();
    };
    if (!pair.is_array() || pair.size() != 2 || !std::ranges::all_of(pair, is_part))
      misuse("each of 'read_as' is a part of a name and what it stands for");
    const auto& [part, with] =
        spelling.read_as.emplace_back(pair[0].get<std::string>(), pair[1].get<std::string>());
    check_length(part);
    check_length(with);
  }
  return spelling;
}

std::string base_prefix(const Spelling& spelling, const Input& input) {
  const auto found = std::ranges::find_if(
      spelling.base_prefixes, [&](const std::string& prefix) { return !input.under(prefix).empty(); });
  return found == spelling.base_prefixes.end() ? "" : *found;
}

bool is_of_a_head(const Spelling& spelling, std::string_view name) {
  return std::ranges::any_of(spelling.heads, [&](const auto& head) { return name.starts_with(head.first); });
}

std::string other_spelling(const Spelling& spelling, std::string name) {
  for (const auto& [other, own] : spelling.read_as) replace_part(name, own, other);
  return name;
}

Tensors respelt(const Spelling& spelling, const Input& input, Tensors tensors) {
  if (const std::string prefix = base_prefix(spelling, input); !prefix.empty()) {
    rename_all(tensors, [&](const std::string& name) {
      return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
    });
  }
  const auto shows_other = [&](const auto& named) {
    return has_part(named.first, spelling.read_as.front().first);
  };
  if (spelling.read_as.empty() || std::ranges::none_of(tensors, shows_other)) return tensors;
  rename_all(tensors, [&](std::string name) {
    for (const auto& [other, own] : spelling.read_as) replace_part(name, other, own);
    return name;
  });
  return tensors;
}

bool attach_head(const Spelling& spelling, Plan& plan) {
  const auto head = std::ranges::find_if(spelling.heads, [&](const auto& each) {
    return std::ranges::any_of(plan.tensors,
                               [&](const auto& named) { return named.first.starts_with(each.first); });
  });
  if (head == spelling.heads.end()) return false;
  const Json& values = plan.config->values();
  const std::string prefix = values.at("model_type").get<std::string>() + ".";
  rename_all(plan.tensors,
             [&](const std::string& name) { return is_of_a_head(spelling, name) ? name : prefix + name; });

  constexpr std::string_view ending = "Model";
  const Json& classes = member(values, "architectures");
  if (classes.is_array() && !classes.empty() && classes[0].is_string()) {
    const auto name = classes[0].get<std::string>();
    if (name.ends_with(ending))
      plan.config->put("architectures",
                       Json::array({name.substr(0, name.size() - ending.size()) + head->second}));
  }
  return true;
}

}  // namespace weightport::sdk::recipe
