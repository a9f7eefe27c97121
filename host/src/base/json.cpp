#include "base/json.hpp"

#include <vector>

#include "base/error.hpp"
#include "base/input_file.hpp"
#include "base/text.hpp"

namespace weightport {
namespace {

// Builds the value itself, because the library's callback parser takes quadratic time in a long list
// of objects.
class CheckedBuilder final : public nlohmann::json_sax<Json> {
 public:
  CheckedBuilder(Json& root, std::string_view what, Failure kind) : slot_(&root), what_(what), kind_(kind) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool string(string_t& value) override { return put(value); }
  bool binary(binary_t& value) override { return put(value); }
  bool start_object(std::size_t /*size*/) override { return enter(Json::object()); }
  bool start_array(std::size_t /*size*/) override { return enter(Json::array()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    const auto [entry, added] = open_.back()->emplace(name, nullptr);
    if (!added) fail(kind_, "{}: the key {} stands twice in one object", escape(what_), quote(name));
    slot_ = &*entry;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view reason = error.what();
    fail(kind_, "{} is not valid UTF-8 JSON: {}", escape(what_),
         escape(reason.substr(reason.find("] ") + 2, 250)));
  }

 private:
  bool put(Json value) {
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->emplace_back();
    *slot_ = std::move(value);
    return true;
  }

  bool enter(Json container) {
    if (open_.size() == deepest_json) {
      fail(Failure::limit, "{} is nested more than {} levels deep", escape(what_), deepest_json);
    }
    put(std::move(container));
    open_.push_back(slot_);
    return true;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  std::vector<Json*> open_;
  Json* slot_;
  std::string_view what_;
  Failure kind_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what, Failure kind) {
  Json root;
  CheckedBuilder builder(root, what, kind);
  Json::sax_parse(text, &builder);
  return root;
}

Json read_json(const std::filesystem::path& path, Failure kind) {
  return parse_json(read_text(path, 256'000'000), path.string(), kind);
}

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace weightport
