#include "recipe/json.hpp"

#include <algorithm>

namespace weightport::sdk::recipe {
namespace {

// The library's own callback parser takes quadratic time in a long list of objects.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, std::span<const std::string_view> skipped) : slot_(&root), skipped_(skipped) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool string(string_t& value) override { return put(value); }
  bool binary(binary_t& value) override { return put(value); }
  bool start_object(size_t /*size*/) override { return enter(Json::value_t::object); }
  bool start_array(size_t /*size*/) override { return enter(Json::value_t::array); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (skipped_depth_ > 0) return true;
    const auto [entry, added] = open_.back()->emplace(name, nullptr);
    if (!added) misuse("the key ", excerpt(name), " stands twice in one object");
    slot_ = &*entry;
    skips_next_ = std::ranges::count(skipped_, name) > 0;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string_view reason = error.what();
    misuse("the recipe is not valid UTF-8 JSON: ", reason.substr(reason.find("] ") + 2, 250));
  }

 private:
  template <class Value>
  bool put(const Value& value) {
    if (skipped_depth_ > 0 || std::exchange(skips_next_, false)) return true;
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->emplace_back();
    *slot_ = Json(value);
    return true;
  }

  bool enter(Json::value_t kind) {
    // The library copies, compares and prints by recursion.
    constexpr size_t deepest = 100;
    if (skipped_depth_ > 0 || std::exchange(skips_next_, false)) return ++skipped_depth_ > 0;
    if (open_.size() == deepest) misuse("the recipe is nested more than ", deepest, " levels deep");
    put(kind);
    open_.push_back(slot_);
    return true;
  }

  bool leave() {
    if (skipped_depth_ > 0) {
      --skipped_depth_;
    } else {
      open_.pop_back();
    }
    return true;
  }

  std::vector<Json*> open_;
  Json* slot_;
  std::span<const std::string_view> skipped_;
  bool skips_next_ = false;
  size_t skipped_depth_ = 0;
};

bool is_int64(const Json& value) {
  return value.is_number_integer() && (!value.is_number_unsigned() || value.get<int64_t>() >= 0);
}

}  // namespace

Json parse(std::string_view text, std::span<const std::string_view> skipped) {
  Json root;
  Builder builder(root, skipped);
  Json::sax_parse(text, &builder);
  return root;
}

std::string excerpt(std::string_view text) {
  constexpr size_t longest = 300;
  return sentence("'", text.substr(0, longest), text.size() > longest ? "...'" : "'");
}

void check_length(std::string_view name) {
  constexpr size_t longest = 1000;
  if (name.size() > longest) misuse(excerpt(name), " is longer than ", longest, " bytes");
}

Fields::Fields(const Json& object) : object_(object) {
  if (!object.is_object()) misuse("expected an object, found ", excerpt(detail::json_text(object)));
}

const Json* Fields::find(std::string_view key) {
  asked_.push_back(key);
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::require(std::string_view key) {
  const Json* value = find(key);
  if (value == nullptr) misuse("the field ", quote(key), " is missing");
  return *value;
}

void Fields::refuse_type(std::string_view key, std::string_view expected) const {
  misuse(quote(key), " must be ", expected, ", not ", excerpt(detail::json_text(*object_.find(key))));
}

std::string Fields::text(std::string_view key) {
  const Json& value = require(key);
  if (!value.is_string()) refuse_type(key, "text");
  return value.get<std::string>();
}

std::string Fields::text_or(std::string_view key, std::string_view fallback) {
  return find(key) == nullptr ? std::string(fallback) : text(key);
}

int64_t Fields::integer(std::string_view key) {
  const Json& value = require(key);
  if (!is_int64(value)) refuse_type(key, "a whole number");
  return value.get<int64_t>();
}

double Fields::number_or(std::string_view key, double fallback) {
  const Json* value = find(key);
  if (value != nullptr && !value->is_number()) refuse_type(key, "a number");
  return value == nullptr ? fallback : value->get<double>();
}

bool Fields::flag_or(std::string_view key, bool fallback) {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) refuse_type(key, "true or false");
  return value == nullptr ? fallback : value->get<bool>();
}

Shape Fields::integers(std::string_view key) {
  const Json& value = require(key);
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_int64)) {
    refuse_type(key, "a list of whole numbers");
  }
  return value.get<Shape>();
}

const Json::array_t& Fields::list(std::string_view key, size_t most) {
  static const Json::array_t none;
  const Json* value = find(key);
  if (value == nullptr) return none;
  if (!value->is_array()) refuse_type(key, "a list");
  if (value->size() > most) misuse(quote(key), " has more than ", most, " entries");
  return value->get_ref<const Json::array_t&>();
}

const Json::object_t& Fields::object(std::string_view key) {
  static const Json::object_t none;
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse_type(key, "an object");
  return value == nullptr ? none : value->get_ref<const Json::object_t&>();
}

std::vector<std::string> Fields::texts(std::string_view key) {
  std::vector<std::string> result;
  for (const Json& item : list(key)) {
    if (!item.is_string()) refuse_type(key, "a list of texts");
    result.push_back(item.get<std::string>());
  }
  return result;
}

std::vector<std::string> Fields::text_or_texts(std::string_view key) {
  const Json* value = find(key);
  return value != nullptr && value->is_string() ? std::vector{text(key)} : texts(key);
}

void Fields::refuse_unknown(std::span<const std::string_view> others) const {
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(asked_, key) + std::ranges::count(others, key) == 0)
      misuse("unknown field ", excerpt(key));
  }
}

}  // namespace weightport::sdk::recipe
