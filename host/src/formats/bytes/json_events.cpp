#include "formats/bytes/json_events.hpp"

#include "base/checked.hpp"
#include "base/json.hpp"

namespace weightport {
namespace {

class Relay final : public nlohmann::json_sax<Json> {
 public:
  using Kind = JsonEvent::Kind;

  Relay(std::string_view what, const std::function<void(const JsonEvent&)>& on_event)
      : what_(what), on_event_(&on_event) {}

  bool null() override { return send(Kind::null); }
  bool boolean(bool /*value*/) override { return send(Kind::other); }
  bool number_integer(number_integer_t /*value*/) override { return send(Kind::other); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return send(Kind::other); }
  bool binary(binary_t& /*value*/) override { return send(Kind::other); }
  bool string(string_t& value) override { return send(Kind::text, value); }
  bool start_object(std::size_t /*size*/) override { return enter(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return enter(Kind::array); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool number_unsigned(number_unsigned_t value) override {
    return value < largest_size ? send(Kind::count, {}, static_cast<std::int64_t>(value)) : send(Kind::other);
  }

  bool key(string_t& name) override {
    key_ = name;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view reason = error.what();
    fail(Failure::damaged, "{} is damaged, or not UTF-8 JSON: {}", what_,
         escape(reason.substr(reason.find("] ") + 2, 250)));
  }

 private:
  bool send(Kind kind, std::string_view text = {}, std::int64_t count = 0) {
    (*on_event_)({.kind = kind, .depth = depth_, .key = key_, .text = text, .count = count});
    return true;
  }

  bool enter(Kind kind) {
    if (depth_ == deepest_json) {
      fail(Failure::limit, "{} is nested more than {} levels deep", what_, deepest_json);
    }
    send(kind);
    ++depth_;
    return true;
  }

  bool leave() {
    --depth_;
    return send(Kind::end);
  }

  std::string_view what_;
  const std::function<void(const JsonEvent&)>* on_event_;
  std::string key_;
  int depth_ = 0;
};

// On a fault, the parser quotes all since the last string several times over, at 8 bytes a line break.
void check_white_space(std::string_view text, std::string_view what) {
  constexpr std::size_t most_in_a_row = 1'000'000;
  std::size_t controls = 0;
  for (const char next : text) {
    controls = next == '"' ? 0 : controls + (static_cast<unsigned char>(next) < ' ' ? 1 : 0);
    if (controls > most_in_a_row) {
      fail(Failure::damaged, "{} is damaged: it has over {} lines or control characters in a row", what,
           most_in_a_row);
    }
  }
}

}  // namespace

void scan_json(std::string_view text, std::string_view what,
               const std::function<void(const JsonEvent&)>& on_event) {
  check_white_space(text, what);
  Relay relay(what, on_event);
  Json::sax_parse(text, &relay);
}

}  // namespace weightport
