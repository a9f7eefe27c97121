#include <algorithm>
#include <weightport/sdk/config.hpp>

#include "config/values.hpp"

namespace weightport::sdk {
namespace {

std::string python_literal(const Json& value) {
  if (value.is_boolean()) return value == true ? "True" : "False";
  if (value.is_null()) return "None";
  if (value.is_primitive()) return detail::json_text(value);
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items())
    items.push_back((value.is_object() ? detail::json_string(key) + ": " : "") + python_literal(item));
  const std::string inside = detail::joined(items, ", ");
  return value.is_object() ? sentence("{", inside, "}") : sentence("[", inside, "]");
}

// Nothing for braces that hold something else, such as a dictionary.
std::optional<std::string> filled_slot(std::string_view slot, const Config& config) {
  const bool is_bare = slot.ends_with("!s");
  const std::string_view key = slot.substr(0, slot.size() - (is_bare ? 2 : 0));
  if (key.empty() || key.find_first_of(" :,'\"{") != std::string_view::npos) return std::nullopt;
  const Json& value = detail::value_at(config.values(), key);
  if (value.is_null() && !config.values().contains(key))
    return config.needs().empty() ? std::nullopt : std::optional<std::string>("...");
  return is_bare && value.is_string() ? value.get<std::string>() : python_literal(value);
}

}  // namespace

std::string build_line(std::string_view text, const Config& config) {
  std::string line;
  for (size_t open = 0; (open = text.find('{')) != std::string_view::npos;) {
    const size_t close = text.find('}', open);
    if (close == std::string_view::npos) break;
    const auto filled = filled_slot(text.substr(open + 1, close - open - 1), config);
    line.append(text.substr(0, open)).append(filled.value_or("{"));
    text.remove_prefix((filled ? close : open) + 1);
  }
  line.append(text);
  if (line.find("...") == std::string::npos) return line;
  for (const Need& need : config.needs()) line += sentence("  # --set ", need.setting, "=...: ", need.reason);
  return line;
}

}  // namespace weightport::sdk
