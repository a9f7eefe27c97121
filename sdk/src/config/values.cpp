#include "config/values.hpp"

#include <cmath>

namespace weightport::sdk::detail {
namespace {

std::string_view kind_name(const Json& example) {
  if (example.is_boolean()) return "true or false";
  if (example.is_number_integer()) return "a whole number";
  if (example.is_number()) return "a number";
  return example.is_array() ? "a JSON list" : "a JSON object";
}

Json as_whole(const Json& value) {
  constexpr double most_exact = 0x1p53;
  if (value.is_number_float()) {
    const auto number = value.get<double>();
    const bool is_whole = std::abs(number) <= most_exact && number == std::floor(number);
    return is_whole ? Json(static_cast<int64_t>(number)) : Json();
  }
  const bool fits = value.is_number_integer() && (!value.is_number_unsigned() || value.get<int64_t>() >= 0);
  return fits ? value : Json();
}

// JSON, or Python's word for it, or else text.
Json parse_any(std::string_view key, const std::string& text) {
  if (text == "True" || text == "False") return text == "True";
  if (text == "None") return nullptr;
  // Copying and printing JSON recurse, and text this short cannot nest deeply enough to matter.
  constexpr size_t longest = 2000;
  if (text.size() > longest) refuse("--set ", key, ": the value is longer than ", longest, " bytes");
  const Json value = Json::parse(text, nullptr, false);
  return value.is_discarded() ? Json(text) : value;
}

}  // namespace

Json parse_setting(std::string_view key, const std::string& text, const Json& example) {
  if (example.is_string()) return text;
  Json value = parse_any(key, text);
  if (example.is_number_integer()) value = as_whole(value);
  const bool is_of_kind =
      example.is_number() ? value.is_number() : example.is_null() || value.type() == example.type();
  if (!is_of_kind) refuse("--set ", key, "=", text, ": expected ", kind_name(example));
  return value;
}

std::optional<Json> set_value(const Input& input, const std::string& key, const Json& example) {
  const auto text = input.setting<std::string>(key);
  if (!text) return std::nullopt;
  const Json value = parse_any(key, *text);
  const bool is_numeric = !value.is_string() && !value.is_boolean();
  if (value.is_null() || (is_numeric && (example.is_number() || example.is_structured()))) {
    const Json whole = example.is_number_integer() ? as_whole(value) : Json();
    return std::make_optional<Json>(whole.is_null() ? value : whole);
  }
  return std::make_optional<Json>(parse_setting(key, *text, example.is_number() ? Json(0.0) : example));
}

Json as_count(const Json& value) {
  const Json whole = as_whole(value);
  return !whole.is_null() && whole.get<int64_t>() > 0 ? whole : Json();
}

const Json& value_at(const Json& values, std::string_view key) {
  const size_t dot = key.find('.');
  if (dot == std::string_view::npos) return member(values, key);
  return value_at(member(values, key.substr(0, dot)), key.substr(dot + 1));
}

Json& place_of(Json& values, std::string_view key) {
  if (!values.is_object()) values = Json::object();
  const size_t dot = key.find('.');
  Json& place = values[std::string(key.substr(0, dot))];
  return dot == std::string_view::npos ? place : place_of(place, key.substr(dot + 1));
}

std::string abridged(const Json& value) {
  constexpr size_t longest = 200;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

}  // namespace weightport::sdk::detail
