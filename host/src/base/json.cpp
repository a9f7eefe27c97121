#include "base/json.hpp"

#include <algorithm>
#include <istream>
#include <msgpack/pack.hpp>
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
    key_.swap(name);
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

[[noreturn]] void fail_repeated_key(Failure kind, std::string_view what, std::string_view key) {
  fail(kind, "{}: the key {} stands twice in one object", escape(what), quote(key));
}

// Turns the events of one value after another into msgpack.
class ItemPacker {
 public:
  ItemPacker(std::string_view what, Failure kind) : what_(what), kind_(kind) {}

  bool is_within_item() const { return !open_.empty(); }

  void add(const JsonEvent& event) {
    using Kind = JsonEvent::Kind;
    if (event.kind != Kind::end && !open_.empty()) add_member(event.key);
    switch (event.kind) {
      case Kind::object: enter(map_32); break;
      case Kind::array: enter(array_32); break;
      case Kind::end: leave(); break;
      case Kind::text: put_text(event.text); break;
      case Kind::count: msgpack::packer<ItemPacker>(*this).pack_int64(event.count); break;
      case Kind::null: msgpack::packer<ItemPacker>(*this).pack_nil(); break;
      case Kind::other: Json::to_msgpack(*event.other, bytes_); break;
    }
  }

  Json take_item() {
    Json item = Json::binary(std::vector<std::uint8_t>(bytes_.begin(), bytes_.end()));
    bytes_.clear();
    return item;
  }

  // For the library.
  void write(const char* data, std::size_t size) { bytes_.append(data, size); }

 private:
  // Their counts are known only at their ends, so these take the widest form.
  static constexpr char array_32 = '\xdd';
  static constexpr char map_32 = '\xdf';

  struct Open {
    std::size_t start = 0;
    std::size_t first_key = 0;
    std::uint32_t count = 0;
  };

  void put_text(std::string_view text) {
    msgpack::packer<ItemPacker>(*this).pack_str(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }

  void add_member(std::string_view key) {
    ++open_.back().count;
    if (bytes_[open_.back().start] != map_32) return;
    put_text(key);
    keys_.emplace_back(key);
  }

  void enter(char marker) {
    open_.push_back({bytes_.size(), keys_.size()});
    bytes_.append(1, marker).append(4, '\0');
  }

  void leave() {
    const auto [start, first_key, count] = open_.back();
    for (std::size_t i = 0; i < 4; ++i) bytes_[start + 4 - i] = static_cast<char>(count >> (8 * i));
    const std::span keys = std::span(keys_).subspan(first_key);
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end())
      fail_repeated_key(kind_, what_, *twice);
    keys_.resize(first_key);
    open_.pop_back();
  }

  std::string_view what_;
  Failure kind_;
  std::string bytes_;
  std::vector<Open> open_;
  std::vector<std::string> keys_;  // of the open objects
};

// Builds the value itself, because the library's callback parser takes quadratic time in a long list
// of objects.
class ValueBuilder {
 public:
  ValueBuilder(Json& root, std::string_view what, Failure kind, std::string_view packed_key)
      : root_(&root), what_(what), kind_(kind), packed_key_(packed_key), packer_(what, kind) {}

  void operator()(const JsonEvent& event) {
    using Kind = JsonEvent::Kind;
    if (packs_items_ && (event.kind != Kind::end || packer_.is_within_item())) {
      packer_.add(event);
      if (!packer_.is_within_item()) open_.back()->push_back(packer_.take_item());
      return;
    }
    packs_items_ =
        event.kind == Kind::array && !packed_key_.empty() && event.key == packed_key_ && is_in_record();
    switch (event.kind) {
      case Kind::object: open_.push_back(&(slot_for(event) = Json::object())); break;
      case Kind::array: open_.push_back(&(slot_for(event) = Json::array())); break;
      case Kind::end: open_.pop_back(); break;
      case Kind::text: slot_for(event) = event.text; break;
      case Kind::count: slot_for(event) = static_cast<std::uint64_t>(event.count); break;
      case Kind::null: slot_for(event) = nullptr; break;
      case Kind::other: slot_for(event) = *event.other; break;
    }
  }

 private:
  // Deeper objects may be anyone's, such as a model's configuration.
  bool is_in_record() const {
    return (open_.size() == 1 || (open_.size() == 3 && open_[1]->is_array())) && open_.back()->is_object();
  }

  Json& slot_for(const JsonEvent& event) {
    if (open_.empty()) return *root_;
    Json& container = *open_.back();
    if (container.is_array()) return container.emplace_back();
    const auto [entry, added] = container.emplace(std::string(event.key), nullptr);
    if (!added) fail_repeated_key(kind_, what_, event.key);
    return *entry;
  }

  Json* root_;
  std::vector<Json*> open_;
  std::string_view what_;
  Failure kind_;
  std::string_view packed_key_;
  ItemPacker packer_;
  bool packs_items_ = false;  // of the innermost of `open_`
};

// On a fault, the parser quotes all since the last string several times over, at 8 bytes a line break.
// `controls` counts those in a row so far.
void check_white_space(std::string_view text, std::string_view what, std::size_t& controls) {
  constexpr std::size_t most_in_a_row = 1'000'000;
  // No run in a short text is too long, but its last one may go on in the next.
  const std::size_t last_quote = text.rfind('"');
  if (controls + text.size() <= most_in_a_row && last_quote != text.npos) text.remove_prefix(last_quote);
  for (const char next : text) {
    controls = next == '"' ? 0 : controls + (static_cast<unsigned char>(next) < ' ' ? 1 : 0);
    if (controls > most_in_a_row) {
      fail(Failure::damaged, "{} is damaged: it has over {} lines or control characters in a row",
           escape(what), most_in_a_row);
    }
  }
}

class StoredText final : public std::streambuf {
 public:
  StoredText(const Storage& storage, std::uint64_t offset, std::uint64_t size, std::string_view what)
      : storage_(storage), next_(offset), end_(offset + size), what_(what) {}

 private:
  int_type underflow() override {
    if (next_ == end_) return traits_type::eof();
    piece_.resize(std::min<std::uint64_t>(end_ - next_, 1 << 16));
    storage_.read_at(next_, std::as_writable_bytes(std::span(piece_)));
    next_ += piece_.size();
    check_white_space(piece_, what_, controls_);
    setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
    return traits_type::to_int_type(piece_.front());
  }

  const Storage& storage_;
  std::uint64_t next_;
  std::uint64_t end_;
  std::string_view what_;
  std::string piece_;
  std::size_t controls_ = 0;
};

}  // namespace

void scan_json(std::string_view text, std::string_view what,
               const std::function<void(const JsonEvent&)>& on_event) {
  std::size_t controls = 0;
  check_white_space(text, what, controls);
  relay_events(text, what, Failure::damaged, on_event);
}

void scan_json(const Storage& storage, std::uint64_t offset, std::uint64_t size, std::string_view what,
               const std::function<void(const JsonEvent&)>& on_event) {
  StoredText text(storage, offset, size, what);
  std::istream stream(&text);
  EventRelay relay(what, Failure::damaged, on_event);
  Json::sax_parse(stream, &relay);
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

// Most names need no escapes, and the library is slow to start for each.
void put_json_string(std::string& out, std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    out += json_text(text);
  }
}

}  // namespace weightport
