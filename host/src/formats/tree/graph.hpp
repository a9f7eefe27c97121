// The values of a pickle or a msgpack file, as inert data. They may be shared and form cycles, so they live
// in one arena and are freed together. A tensor takes some twenty of them, so a value is one word.
#pragma once

#include <cstdint>
#include <deque>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/storage.hpp"
#include "formats/bytes/cursor.hpp"

namespace weightport {

struct Node;

// What the search for weights remembers about a container or a tensor, so that it looks at each once.
struct Marks {
  static constexpr std::uint32_t most_counted = (1U << 26) - 1;

  std::uint32_t tensors : 26 = 0;
  std::uint32_t counted : 1 = 0;
  std::uint32_t searched : 1 = 0;
  std::uint32_t names_tensors : 1 = 0;
  std::uint32_t visited : 1 = 0;
  std::uint32_t on_path : 1 = 0;
  std::uint32_t looked_into : 1 = 0;
};

class Value {
 public:
  // A constant is None, a boolean or opaque. A blob is bytes, or long text, that stay in the file.
  // A global is a Python name, as "module.name".
  enum class Type : std::uint8_t { constant, integer, real, text, blob, global, tuple, node };

  Value() = default;  // None
  static Value of_boolean(bool value) { return {Type::constant, value ? true_word : false_word}; }
  // Opaque where it needs more than 61 bits.
  static Value of_integer(std::int64_t value);
  // Something of which nothing is kept.
  static Value opaque() { return {Type::constant, opaque_word}; }

  Type type() const { return static_cast<Type>(word_ & type_mask); }
  bool is_none() const { return word_ == 0; }
  bool operator==(const Value&) const = default;  // Python's `is`

  // Each gives nothing, null or an empty result for a value of another type.
  std::optional<bool> boolean() const;
  std::optional<std::int64_t> integer() const;
  std::optional<double> real() const;
  std::string_view text() const;
  std::string_view global() const;
  Node* node() const;
  Marks* marks() const;
  // Of a tuple or a node. A mapping's keys and values alternate.
  std::span<const Value> items() const;
  // None past the end.
  Value operator[](std::size_t index) const;

  // Python's truth, for a boolean or an integer.
  bool is_true() const { return boolean().value_or(integer().value_or(0) != 0); }
  bool is_mapping() const;   // a module counts as one
  bool is_sequence() const;  // a tuple or a list
  bool is_tensor() const;

 private:
  friend class Graph;
  static constexpr std::uint64_t type_mask = 7;
  static constexpr std::uint64_t false_word = 8;
  static constexpr std::uint64_t true_word = 16;
  static constexpr std::uint64_t opaque_word = 24;

  Value(Type type, std::uint64_t payload) : word_(payload | static_cast<std::uint64_t>(type)) {}
  template <class Target>
  Target* pointer_if(Type wanted) const;

  std::uint64_t word_ = 0;
};

struct Node {
  enum class Kind : std::uint8_t {
    list,
    mapping,
    module,     // the mapping that its state_dict() gives, one level at a time
    attribute,  // what a module holds outside that mapping, as `state`
    tensor,     // its `items` hold its attributes; its reader knows what the other fields mean
    object,
    persistent_id,  // as `arguments`
  };

  Marks marks;
  Kind kind = Kind::object;
  Value callable;
  Value arguments;
  Value state;
  Value* items = nullptr;
  std::uint32_t size = 0;
  std::uint32_t capacity = 0;
};

// Owns values, and holds a file to the limits on their memory and on the work done with them.
class Graph {
 public:
  // `scale` multiplies those limits, for an index whose size grows with the number of ranks that saved it.
  explicit Graph(std::uint64_t scale = 1) : scale_(scale) {}
  std::uint64_t scale() const { return scale_; }

  Value real(double value);
  Value text(std::string_view value);
  Value global(std::string_view name);
  Value tuple(std::span<const Value> items);
  Value node(Node::Kind kind, Value callable = {}, Value arguments = {});
  void append(Node& node, std::span<const Value> items);

  // The next `size` bytes. Text is a blob unless it is short.
  Value take_blob(Cursor& cursor, std::uint64_t size);
  Value take_text(Cursor& cursor, std::uint64_t size);
  // Of text or a blob; otherwise null.
  static StoragePtr bytes_of(Value value);

  // The value under a key that is text, if `mapping` is one and has it.
  std::optional<Value> find(Value mapping, std::string_view key);
  // A key as it stands in a name. Only text, integers and booleans have one.
  std::optional<std::string> name_of(Value key);

  void spend(std::uint64_t steps);

 private:
  void* allocate(std::size_t bytes);
  Value characters(Value::Type type, std::string_view text);

  std::uint64_t scale_;
  std::pmr::monotonic_buffer_resource arena_;
  std::deque<StoragePtr> sources_;
  std::uint64_t bytes_ = 0;
  std::uint64_t steps_ = 0;
};

// The children of a mapping or a sequence; a sequence's keys are its indices.
struct Entry {
  Value key;
  Value value;
};
std::size_t entry_count(Value container);
Entry entry_at(Value container, std::size_t index);

}  // namespace weightport
