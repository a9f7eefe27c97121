#include "formats/typed_metadata.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "formats/bytes/framing.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

enum class ValueKind : char { whole, signed_whole, real, flag, text, list };

struct ValueType {
  std::string_view name;
  ValueKind kind;
  std::size_t width;  // of the value, or of its length
};

// By GGUF's codes.
constexpr auto value_types = std::to_array<ValueType>({
    {"u8", ValueKind::whole, 1},
    {"i8", ValueKind::signed_whole, 1},
    {"u16", ValueKind::whole, 2},
    {"i16", ValueKind::signed_whole, 2},
    {"u32", ValueKind::whole, 4},
    {"i32", ValueKind::signed_whole, 4},
    {"f32", ValueKind::real, 4},
    {"bool", ValueKind::flag, 1},
    {"string", ValueKind::text, 8},
    {"", ValueKind::list, 0},
    {"u64", ValueKind::whole, 8},
    {"i64", ValueKind::signed_whole, 8},
    {"f64", ValueKind::real, 8},
});
constexpr std::uint64_t list_code = 9;

// Reads a value that has been checked.
struct Decoder {
  std::string_view rest;

  std::string_view take(std::size_t count) {
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  }
  std::uint64_t little_endian(std::size_t width) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(width).data(), width);
    return value;
  }
  Json item(const ValueType& type) {
    const std::uint64_t bits = little_endian(type.width);
    switch (type.kind) {
      case ValueKind::signed_whole: return sign_extended(bits, type.width);
      case ValueKind::flag: return bits != 0;
      case ValueKind::text: return take(bits);
      case ValueKind::real:
        return type.width == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                               : std::bit_cast<double>(bits);
      default: return bits;
    }
  }
};

struct ValueHead {
  const ValueType* type = nullptr;
  std::optional<std::uint64_t> items;  // of a list
};

template <class Source>
ValueHead read_value_head(Source& source) {
  const auto next_type = [&] {
    const std::uint64_t code = source.little_endian(4);
    if (code >= value_types.size()) fail(Failure::damaged, "its type, {}, is none of GGUF's", code);
    return &value_types.at(code);
  };
  ValueHead head{next_type()};
  if (head.type->kind != ValueKind::list) return head;
  head.type = next_type();
  if (head.type->kind == ValueKind::list)
    fail(Failure::unsupported, "it is a list of lists, which ggml does not read either");
  head.items = source.little_endian(8);
  return head;
}

// Nothing unless it is a value of this type.
std::optional<std::uint64_t> bits_of(const ValueType& type, const Json& item) {
  if (type.kind == ValueKind::flag) return item.is_boolean() ? std::optional(item.get<bool>()) : std::nullopt;
  if (type.kind == ValueKind::real && item.is_number()) {
    const auto real = item.get<double>();
    if (type.width == 8) return std::bit_cast<std::uint64_t>(real);
    if (std::abs(real) > std::numeric_limits<float>::max()) return std::nullopt;
    return std::bit_cast<std::uint32_t>(static_cast<float>(real));
  }
  if (type.kind == ValueKind::real || !item.is_number_integer()) return std::nullopt;
  const auto bits = item.get<std::uint64_t>();
  const bool is_negative = !item.is_number_unsigned() && item.get<std::int64_t>() < 0;
  const bool fits = type.kind == ValueKind::whole
                        ? !is_negative && std::cmp_less_equal(std::bit_width(bits), 8 * type.width)
                        : std::cmp_less(std::bit_width(is_negative ? ~bits : bits), 8 * type.width);
  return fits ? std::optional(bits) : std::nullopt;
}

void put_item(std::string& out, const ValueType& type, const Json& item) {
  if (type.kind == ValueKind::text && item.is_string())
    return put_counted_text(out, item.get_ref<const std::string&>());
  const auto bits = type.kind == ValueKind::text ? std::nullopt : bits_of(type, item);
  if (!bits) fail(Failure::bad_plan, "{} is no {}", quote(json_text(item)), type.name);
  put_little_endian(out, *bits, type.width);
}

}  // namespace

TypedValue TypedValue::read(Cursor& cursor) {
  const std::uint64_t start = cursor.position();
  const ValueHead head = read_value_head(cursor);
  const std::uint64_t items = head.items.value_or(1);
  if (items > cursor.remaining() / head.type->width)
    fail_truncated(text_of("it claims {} items, but {} bytes follow", items, cursor.remaining()));
  if (items > most_items_in_list)
    fail(Failure::limit, "it has {} items; the limit is {}", items, most_items_in_list);
  if (head.type->kind == ValueKind::text) {
    for (std::uint64_t i = 0; i < items && cursor.position() <= largest_typed_metadata; ++i)
      cursor.skip(cursor.little_endian(8));
  } else {
    cursor.skip(items * head.type->width);
  }
  if (cursor.position() > largest_typed_metadata)
    fail(Failure::limit, "with it, the metadata passes the limit of {}", size_text(largest_typed_metadata));
  return TypedValue(read_bytes(*cursor.storage(), start, cursor.position() - start));
}

TypedValue TypedValue::of(std::string_view type, const Json& value) {
  const auto* const found = std::ranges::find(value_types, type, &ValueType::name);
  if (type.empty() || found == value_types.end()) fail(Failure::bad_plan, "there is no type {}", quote(type));
  std::string out;
  if (value.is_array()) put_little_endian(out, list_code, 4);
  put_little_endian(out, found - value_types.begin(), 4);
  if (!value.is_array()) {
    put_item(out, *found, value);
    return TypedValue(std::move(out));
  }
  put_little_endian(out, value.size(), 8);
  for (const Json& item : value) put_item(out, *found, item);
  return TypedValue(std::move(out));
}

std::string_view TypedValue::type() const {
  Decoder decoder{encoded_};
  return read_value_head(decoder).type->name;
}

Json TypedValue::value() const {
  Decoder decoder{encoded_};
  const ValueHead head = read_value_head(decoder);
  if (!head.items) return decoder.item(*head.type);
  Json::array_t items;
  items.reserve(*head.items);
  while (items.size() < *head.items) items.push_back(decoder.item(*head.type));
  return items;
}

Json TypedValue::brief() const {
  constexpr std::size_t longest = 1024;
  if (encoded_.size() <= longest) return value();
  Decoder decoder{encoded_};
  const ValueHead head = read_value_head(decoder);
  return head.items ? Json{{"items", *head.items}} : Json{{"bytes", decoder.little_endian(8)}};
}

void put_counted_text(std::string& out, std::string_view text) {
  put_little_endian(out, text.size(), 8);
  out += text;
}

}  // namespace weightport
