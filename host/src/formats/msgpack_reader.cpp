#include <array>
#include <bit>

#include "formats/arrays.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/identify.hpp"
#include "formats/limits.hpp"
#include "formats/msgpack.hpp"
#include "formats/tree/find_weights.hpp"

namespace weightport {
namespace {

bool names_non_numbers(std::string_view dtype) {
  return dtype.starts_with("str") || dtype.starts_with("bytes") || dtype.starts_with("datetime") ||
         dtype.starts_with("timedelta") || dtype == "object";
}

// An array becomes a tensor node whose `arguments` are its payload; a chunked one, whose `state` is its map.
// Libraries for msgpack want the whole file in memory, where we skip over the arrays.
class Parser {
 public:
  Parser(Graph& graph, Cursor& cursor) : graph_(&graph), cursor_(&cursor) {}

  Value value(int depth) {
    if (depth > deepest_tree) fail(Failure::limit, "it is nested more than {} levels deep", deepest_tree);
    graph_->spend(1);
    const std::uint8_t code = cursor_->byte();
    // In each family of codes, the width doubles from one to the next.
    const auto width_from = [code](unsigned first) { return std::size_t{1} << (code - first); };
    if (code <= 0x7f || code >= 0xe0) return Value::of_integer(sign_extended(code, 1));
    if (code <= 0x8f) return map(code - 0x80U, depth);
    if (code <= 0x9f) return array(code - 0x90U, depth);
    if (code <= 0xbf) return graph_->take_text(*cursor_, code - 0xa0U);
    if (code == 0xc0) return {};
    if (code == 0xc1) fail_damaged("0xc1 begins no value");
    if (code <= 0xc3) return Value::of_boolean(code == 0xc3);
    if (code <= 0xc6) return graph_->take_blob(*cursor_, number(width_from(0xc4)));
    if (code <= 0xc9) return extension(number(width_from(0xc7)), depth);
    if (code == 0xca) return graph_->real(std::bit_cast<float>(static_cast<std::uint32_t>(number(4))));
    if (code == 0xcb) return graph_->real(std::bit_cast<double>(number(8)));
    if (code <= 0xcf) return unsigned_integer(number(width_from(0xcc)));
    if (code <= 0xd3) return Value::of_integer(sign_extended(number(width_from(0xd0)), width_from(0xd0)));
    if (code <= 0xd8) return extension(width_from(0xd4), depth);
    if (code <= 0xdb) return graph_->take_text(*cursor_, number(width_from(0xd9)));
    if (code <= 0xdd) return array(number(2 * width_from(0xdc)), depth);
    return map(number(2 * width_from(0xde)), depth);
  }

  [[noreturn]] void fail_damaged(std::string_view reason) const {
    fail(Failure::damaged, "the msgpack is damaged near byte {}: {}", cursor_->position(), reason);
  }

 private:
  std::uint64_t number(std::size_t width) { return cursor_->big_endian(width); }

  static Value unsigned_integer(std::uint64_t value) {
    return value < largest_size ? Value::of_integer(static_cast<std::int64_t>(value)) : Value::opaque();
  }

  Value container(Node::Kind kind, std::uint64_t values, int depth) {
    const Value result = graph_->node(kind);
    for (std::uint64_t i = 0; i < values; ++i) graph_->append(*result.node(), std::array{value(depth + 1)});
    return result;
  }

  Value array(std::uint64_t size, int depth) { return container(Node::Kind::list, size, depth); }

  Value map(std::uint64_t size, int depth) {
    const Value mapping = container(Node::Kind::mapping, 2 * size, depth);
    if (!graph_->find(mapping, flax::chunked_key)) return mapping;
    const Value tensor = graph_->node(Node::Kind::tensor);
    tensor.node()->state = mapping;
    return tensor;
  }

  Value extension(std::uint64_t size, int depth) {
    const std::uint8_t type = cursor_->byte();
    if (type != flax::array_extension && type != flax::scalar_extension) {
      cursor_->skip(size);
      return Value::opaque();
    }
    const std::uint64_t end = cursor_->position() + size;
    const Value payload = value(depth + 1);
    if (cursor_->position() != end) fail_damaged("an array is not as long as it says");
    if (names_non_numbers(payload[1].text())) return Value::opaque();
    return graph_->node(Node::Kind::tensor, {}, payload);
  }

  Graph* graph_;
  Cursor* cursor_;
};

Tensor whole_array(const Node& node) {
  const Value payload = node.arguments;
  StoragePtr bytes = Graph::bytes_of(payload[2]);
  if (!bytes) fail(Failure::damaged, "its data is not bytes");
  return dense_tensor(require_dtype_by(&DTypeSpelling::name, payload[1].text()),
                      integers_of(payload[0], "shape"), std::move(bytes));
}

// Flax saves a list as a map with the keys "0", "1" and so on, which may come sorted as text.
std::vector<Value> numbered_values(Graph& graph, Value map, std::string_view key) {
  const Value numbered = graph.find(map, key).value_or(Value());
  if (!numbered.is_mapping()) fail(Failure::damaged, "it is chunked, but has no {}", quote(key));
  std::map<std::string_view, Value> by_key;
  for (std::size_t i = 0; i < entry_count(numbered); ++i) {
    const Entry entry = entry_at(numbered, i);
    graph.spend(100);
    by_key[entry.key.text()] = entry.value;
  }
  std::vector<Value> values;
  while (values.size() < entry_count(numbered)) {
    const auto found = by_key.find(std::to_string(values.size()));
    if (found == by_key.end())
      fail(Failure::damaged, "item {} of its {} is missing", values.size(), quote(key));
    values.push_back(found->second);
  }
  return values;
}

Tensor chunked_array(Graph& graph, Value map) {
  std::optional<DType> dtype;
  std::vector<StoragePtr> pieces;
  for (const Value value : numbered_values(graph, map, "chunks")) {
    if (!value.is_tensor()) fail(Failure::damaged, "one of its chunks is not an array");
    Tensor chunk = whole_array(*value.node());
    if (dtype && *dtype != chunk.dtype) fail(Failure::damaged, "its chunks differ in dtype");
    dtype = chunk.dtype;
    pieces.push_back(std::move(chunk.storage));
  }
  if (!dtype) fail(Failure::damaged, "it has no chunks");
  return dense_tensor(*dtype, integers_of(graph.tuple(numbered_values(graph, map, "shape")), "shape"),
                      joined(std::move(pieces)));
}

// A map whose first key is text.
bool is_msgpack(Probe& file) {
  const unsigned code = file.byte_at(0);
  std::size_t key_offset = 1;
  if (code == 0xde || code == 0xdf) {
    key_offset = code == 0xde ? 3 : 5;
  } else if (code < 0x81 || code > 0x8f) {
    return false;
  }
  const unsigned key = file.byte_at(key_offset);
  return file.head().size() <= key_offset || (key >= 0xa0 && key <= 0xbf) || (key >= 0xd9 && key <= 0xdb);
}

Weights read_msgpack(Probe& file, const std::string& select) {
  Graph graph;
  Cursor cursor(file.input().bytes);
  Parser parser(graph, cursor);
  const Value root = parser.value(0);
  if (cursor.remaining() != 0) parser.fail_damaged(text_of("{} bytes follow the tree", cursor.remaining()));

  const TreeRules rules{
      .separator = '/', .wrappers = Wrappers::params_only, .tensor_of = [&](const Node& node) {
        return node.state.is_none() ? whole_array(node) : chunked_array(graph, node.state);
      }};
  return find_weights(graph, root, rules, select);
}

}  // namespace

extern constexpr Format msgpack_format{.name = "msgpack",
                                       .extensions = {".msgpack"},
                                       .is_file = is_msgpack,
                                       .read_file = read_msgpack,
                                       .writer = lay_out_msgpack};

}  // namespace weightport
