#pragma once

#include <string>
#include <string_view>
#include <weightport/sdk/tensor.hpp>

namespace weightport::sdk::detail {

inline std::string_view kind_name(const Json& example) {
  if (example.is_boolean()) return "true or false";
  if (example.is_number_integer()) return "a whole number";
  if (example.is_number()) return "a number";
  if (example.is_string()) return "text";
  return example.is_array() ? "a JSON list" : "a JSON object";
}

// Null stands for any kind.
inline bool is_of_kind(const Json& value, const Json& example) {
  if (example.is_number_integer()) {
    return value.is_number_integer() && (!value.is_number_unsigned() || value.get<int64_t>() >= 0);
  }
  return example.is_number() ? value.is_number() : example.is_null() || value.type() == example.type();
}

// The text of `--set key=text` as a value of the same kind as `example`.
inline Json parse_setting(std::string_view key, const std::string& text, const Json& example) {
  if (example.is_string()) return text;
  if (example.is_boolean() && (text == "True" || text == "False")) return text == "True";
  // Copying and printing JSON recurse, and text this short cannot nest deeply enough to matter.
  constexpr size_t longest = 2000;
  if (text.size() > longest) refuse("--set ", key, ": the value is longer than ", longest, " bytes");
  Json value = Json::parse(text, nullptr, false);
  if (value.is_discarded()) value = text;
  if (!is_of_kind(value, example)) refuse("--set ", key, "=", text, ": expected ", kind_name(example));
  return value;
}

}  // namespace weightport::sdk::detail
