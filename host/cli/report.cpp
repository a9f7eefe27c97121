#include "report.hpp"

#include <map>
#include <weightport/host.hpp>

#include "console.hpp"
#include "folding.hpp"

namespace weightport::cli {
namespace {

std::string compact(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace); }

void print_expanded(const Json& value, const std::string& indent, const std::string& head, const char* tail) {
  constexpr std::size_t longest_line = 100;
  const std::string inner = indent + "  ";
  print(indent + head + (value.is_object() ? "{" : "["));
  std::size_t left = value.size();
  for (auto item = value.begin(); item != value.end(); ++item) {
    const char* comma = --left > 0 ? "," : "";
    const std::string key = value.is_object() ? compact(item.key()) + ": " : "";
    const std::string text = compact(*item);
    if (value.is_object() && item->is_structured() && text.size() > longest_line) {
      print_expanded(*item, inner, key, comma);
    } else {
      print(text_of("{}{}{}{}", inner, key, text, comma));
    }
  }
  print(indent + (value.is_object() ? "}" : "]") + tail);
}

}  // namespace

void print_json(const Json& value) { print_expanded(value, "", "", ""); }

const Json& member(const Json& object, const char* key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

std::string shown(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? printable(value.get_ref<const std::string&>()) : compact(value);
}

std::string shown(const Json& object, const char* key) { return shown(member(object, key)); }

Lines shown_items(const Json& list) {
  Lines lines;
  for (const Json& item : list) lines.push_back(shown(item));
  return lines;
}

std::string type_text(const Json& tensor) {
  return shown(tensor, "dtype") + " " + shape_text(tensor.at("shape").get<Shape>());
}

std::string family_text(const Json& object, const char* layout_key) {
  const std::string variant = shown(object, "variant");
  const std::string layout = shown(object, layout_key);
  return shown(object, "family") + (variant.empty() ? "" : " (" + variant + ")") +
         (layout.empty() ? "" : ", layout " + layout);
}

std::string left_out_text(const Json& left_out) {
  Lines with_tensors;
  Lines plain;
  for (const Json& item : left_out) {
    const auto tensors = item.at("tensors").get<std::uint64_t>();
    if (tensors == 0) {
      plain.push_back(shown(item, "name"));
    } else {
      with_tensors.push_back(text_of("{} ({})", shown(item, "name"), count_text(tensors, "tensor")));
    }
  }
  return join({join(first_few(with_tensors)), join(brief_names(plain))});
}

Lines brief_names(const Lines& names) {
  constexpr std::size_t most = 8;
  if (names.size() <= most) return names;
  Lines folded = fold_rows(names);
  if (folded.size() <= most) return folded;
  folded.resize(most);
  folded.push_back(text_of("... ({} in all)", number_text(names.size())));
  return folded;
}

Lines brief_reasons(const Json& items) {
  std::map<std::string, Lines> names_by_reason;
  for (const Json& item : items) names_by_reason[shown(item, "reason")].push_back(shown(item, "name"));
  Lines lines;
  for (const auto& [reason, names] : names_by_reason)
    lines.push_back(join({join(brief_names(names)), reason}, ": "));
  return first_few(lines);
}

Lines assumed_lines(const Json& assumed) {
  Lines lines;
  for (const Json& item : assumed) {
    lines.push_back(
        join({join({shown(item, "key"), shown(item, "value")}, " = "), shown(item, "reason")}, ": "));
  }
  return lines;
}

}  // namespace weightport::cli
