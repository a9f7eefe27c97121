#include "base/fields.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace weightport {
namespace {

bool is_int64(const Json& value) {
  return value.is_number_integer() && (!value.is_number_unsigned() || value.get<std::int64_t>() >= 0);
}

}  // namespace

Fields::Fields(const Json& object, Failure kind) : object_(object), kind_(kind) {
  if (!object.is_object()) fail(kind, "expected an object, found {}", quote(json_text(object)));
  asked_.reserve(8);
}

const Json* Fields::find(std::string_view key) {
  asked_.push_back(key);
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::require(std::string_view key) {
  const Json* value = find(key);
  if (value == nullptr) fail(kind_, "the field '{}' is missing", key);
  return *value;
}

void Fields::fail_type(std::string_view key, std::string_view expected) const {
  fail(kind_, "'{}' must be {}, not {}", key, expected, quote(json_text(*object_.find(key))));
}

std::string Fields::text(std::string_view key) {
  const Json& value = require(key);
  if (!value.is_string()) fail_type(key, "text");
  return value.get<std::string>();
}

std::string Fields::text_or(std::string_view key, std::string_view fallback) {
  return find(key) == nullptr ? std::string(fallback) : text(key);
}

std::int64_t Fields::integer(std::string_view key) {
  const Json& value = require(key);
  if (!is_int64(value)) fail_type(key, "a whole number");
  return value.get<std::int64_t>();
}

double Fields::number_or(std::string_view key, double fallback) {
  const Json* value = find(key);
  if (value != nullptr && !value->is_number()) fail_type(key, "a number");
  return value == nullptr ? fallback : value->get<double>();
}

bool Fields::flag_or(std::string_view key, bool fallback) {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) fail_type(key, "true or false");
  return value == nullptr ? fallback : value->get<bool>();
}

DType Fields::dtype(std::string_view key) {
  const std::optional<DType> dtype = find_dtype(text(key));
  if (!dtype) fail_type(key, "a dtype such as F32");
  return *dtype;
}

Shape Fields::integers(std::string_view key) {
  const Json& value = require(key);
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_int64)) {
    fail_type(key, "a list of whole numbers");
  }
  return value.get<Shape>();
}

const Json::array_t& Fields::list(std::string_view key) {
  static const Json::array_t none;
  const Json* value = find(key);
  if (value != nullptr && !value->is_array()) fail_type(key, "a list");
  return value == nullptr ? none : value->get_ref<const Json::array_t&>();
}

const Json::object_t& Fields::object(std::string_view key) {
  static const Json::object_t none;
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) fail_type(key, "an object");
  return value == nullptr ? none : value->get_ref<const Json::object_t&>();
}

std::vector<std::string> Fields::texts(std::string_view key) {
  std::vector<std::string> result;
  for (const Json& item : list(key)) {
    if (!item.is_string()) fail_type(key, "a list of texts");
    result.push_back(item.get<std::string>());
  }
  return result;
}

void Fields::refuse_unknown() const {
  for (auto entry = object_.begin(); entry != object_.end(); ++entry) {
    if (std::ranges::find(asked_, entry.key()) == asked_.end()) {
      fail(kind_, "unknown field {}", quote(entry.key()));
    }
  }
}

}  // namespace weightport
