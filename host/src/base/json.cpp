#include "base/json.hpp"

#include <algorithm>
#include <vector>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/input_file.hpp"
#include "base/text.hpp"

namespace weightport {
namespace {

using OnJsonEvent = std::function<void(const JsonEvent&)>;

class EventRelay final : public nlohmann::json_sax<Json> {
 public:
  using Kind = JsonEvent::Kind;

  EventRelay(std::string_view what, Failure kind, const OnJsonEvent& on_event)
      : what_(what), kind_(kind), on_event_(&on_event) {}

  bool null() override { return send({.kind = Kind::null}); }
  bool boolean(bool value) override { return send_other(value); }
  bool number_integer(number_integer_t value) override { return send_other(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return send_other(value); }
  bool binary(binary_t& value) override { return send_other(value); }
  bool string(string_t& value) override { return send({.kind = Kind::text, .text = value}); }
  bool start_object(std::size_t /*size*/) override { return enter(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return enter(Kind::array); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool number_unsigned(number_unsigned_t value) override {
    if (value >= largest_size) return send_other(value);
    return send({.kind = Kind::count, .count = static_cast<std::int64_t>(value)});
  }

  bool key(string_t& name) override {
    key_ = name;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view reason = error.what();
    fail(kind_, "{} is not valid UTF-8 JSON: {}", escape(what_),
         escape(reason.substr(reason.find("] ") + 2, 250)));
  }

 private:
  bool send(JsonEvent event) {
    event.depth = depth_;
    event.key = key_;
    (*on_event_)(event);
    return true;
  }

  bool send_other(const Json& value) { return send({.kind = Kind::other, .other = &value}); }

  bool enter(Kind kind) {
    if (depth_ == deepest_json) {
      fail(Failure::limit, "{} is nested more than {} levels deep", escape(what_), deepest_json);
    }
    send({.kind = kind});
    ++depth_;
    return true;
  }

  bool leave() {
    --depth_;
    return send({.kind = Kind::end});
  }

  std::string_view what_;
  Failure kind_;
  const OnJsonEvent* on_event_;
  std::string key_;
  int depth_ = 0;
};

void relay_events(std::string_view text, std::string_view what, Failure kind, const OnJsonEvent& on_event) {
  EventRelay relay(what, kind, on_event);
  Json::sax_parse(text, &relay);
}

// Builds the value itself, because the library's callback parser takes quadratic time in a long list
// of objects.
class ValueBuilder {
 public:
  ValueBuilder(Json& root, std::string_view what, Failure kind, std::string_view packed_key)
      : root_(&root), what_(what), kind_(kind), packed_key_(packed_key) {}

  void operator()(const JsonEvent& event) {
    using Kind = JsonEvent::Kind;
    switch (event.kind) {
      case Kind::object: enter(event, Json::object()); return;
      case Kind::array: enter(event, Json::array()); return;
      case Kind::end: open_.pop_back(); break;
      case Kind::text: slot_for(event) = event.text; break;
      case Kind::count: slot_for(event) = static_cast<std::uint64_t>(event.count); break;
      case Kind::null: slot_for(event) = nullptr; break;
      case Kind::other: slot_for(event) = *event.other; break;
    }
    if (!open_.empty() && open_.back().packs_items) {
      Json& item = open_.back().value->back();
      item = Json::binary(Json::to_msgpack(item));
    }
  }

 private:
  struct Open {
    Json* value;
    bool packs_items;
  };

  Json& slot_for(const JsonEvent& event) {
    if (open_.empty()) return *root_;
    Json& container = *open_.back().value;
    if (container.is_array()) return container.emplace_back();
    const auto [entry, added] = container.emplace(std::string(event.key), nullptr);
    if (!added) fail(kind_, "{}: the key {} stands twice in one object", escape(what_), quote(event.key));
    return *entry;
  }

  // What lies within a packed item is packed with it, and not again.
  void enter(const JsonEvent& event, Json container) {
    const bool packs_items = container.is_array() && !packed_key_.empty() && event.key == packed_key_ &&
                             !open_.empty() && open_.back().value->is_object() &&
                             std::ranges::none_of(open_, &Open::packs_items);
    Json& slot = slot_for(event);
    slot = std::move(container);
    open_.push_back({&slot, packs_items});
  }

  Json* root_;
  std::vector<Open> open_;
  std::string_view what_;
  Failure kind_;
  std::string_view packed_key_;
};

// On a fault, the parser quotes all since the last string several times over, at 8 bytes a line break.
void check_white_space(std::string_view text, std::string_view what) {
  constexpr std::size_t most_in_a_row = 1'000'000;
  std::size_t controls = 0;
  for (const char next : text) {
    controls = next == '"' ? 0 : controls + (static_cast<unsigned char>(next) < ' ' ? 1 : 0);
    if (controls > most_in_a_row) {
      fail(Failure::damaged, "{} is damaged: it has over {} lines or control characters in a row",
           escape(what), most_in_a_row);
    }
  }
}

}  // namespace

void scan_json(std::string_view text, std::string_view what,
               const std::function<void(const JsonEvent&)>& on_event) {
  check_white_space(text, what);
  relay_events(text, what, Failure::damaged, on_event);
}

Json parse_json(std::string_view text, std::string_view what, Failure kind, std::string_view packed_key) {
  Json root;
  relay_events(text, what, kind, ValueBuilder(root, what, kind, packed_key));
  return root;
}

Json read_json(const std::filesystem::path& path, Failure kind) {
  return parse_json(read_text(path, 256'000'000), path.string(), kind);
}

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace weightport
