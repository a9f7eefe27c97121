#include "formats/tree/graph.hpp"

#include <algorithm>
#include <memory>

#include "formats/bytes/storages.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

// The characters follow it.
struct Text {
  std::uint32_t size;
};

// The items follow it.
struct alignas(Value) Tuple {
  Marks marks;
  std::uint32_t size;
};

struct Blob {
  const StoragePtr* source;
  std::uint64_t offset;
  std::uint64_t size;
};

std::string_view characters_of(const Text* text) {
  return text == nullptr ? "" : std::string_view(reinterpret_cast<const char*>(text + 1), text->size);
}

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace

// The arena aligns to 8 bytes, which leaves a pointer's low bits for the type.
template <class Target>
Target* Value::pointer_if(Type wanted) const {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return type() == wanted ? reinterpret_cast<Target*>(word_ & ~type_mask) : nullptr;
}

Value Value::of_integer(std::int64_t value) {
  const Value result(Type::integer, static_cast<std::uint64_t>(value) << 3);
  return result.integer() == value ? result : opaque();
}

std::optional<bool> Value::boolean() const {
  if (word_ != true_word && word_ != false_word) return std::nullopt;
  return word_ == true_word;
}

std::optional<std::int64_t> Value::integer() const {
  if (type() != Type::integer) return std::nullopt;
  return static_cast<std::int64_t>(word_) >> 3;
}

std::optional<double> Value::real() const {
  const double* value = pointer_if<double>(Type::real);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

std::string_view Value::text() const { return characters_of(pointer_if<Text>(Type::text)); }
std::string_view Value::global() const { return characters_of(pointer_if<Text>(Type::global)); }
Node* Value::node() const { return pointer_if<Node>(Type::node); }

Marks* Value::marks() const {
  if (auto* tuple = pointer_if<Tuple>(Type::tuple)) return &tuple->marks;
  Node* target = node();
  return target == nullptr ? nullptr : &target->marks;
}

std::span<const Value> Value::items() const {
  if (const auto* tuple = pointer_if<Tuple>(Type::tuple)) {
    return {reinterpret_cast<const Value*>(tuple + 1), tuple->size};
  }
  if (const Node* target = node()) return {target->items, target->size};
  return {};
}

Value Value::operator[](std::size_t index) const {
  const std::span<const Value> all = items();
  return index < all.size() ? all[index] : Value();
}

bool Value::is_mapping() const {
  const Node* target = node();
  return target != nullptr && (target->kind == Node::Kind::mapping || target->kind == Node::Kind::module);
}

bool Value::is_sequence() const {
  const Node* target = node();
  return type() == Type::tuple || (target != nullptr && target->kind == Node::Kind::list);
}

bool Value::is_tensor() const {
  const Node* target = node();
  return target != nullptr && target->kind == Node::Kind::tensor;
}

void* Graph::allocate(std::size_t bytes) {
  bytes_ += (bytes + 7) / 8 * 8;
  if (bytes_ > scale_ * most_tree_bytes) {
    fail(Failure::limit, "its objects, apart from array data, pass the limit of {} of memory",
         size_text(scale_ * most_tree_bytes));
  }
  return arena_.allocate(bytes, 8);
}

void Graph::spend(std::uint64_t steps) {
  steps_ += steps;
  if (steps_ > scale_ * most_tree_steps) {
    fail(Failure::limit, "reading its objects passes the limit of {} steps", scale_ * most_tree_steps);
  }
}

Value Graph::real(double value) {
  return {Value::Type::real, address_of(new (allocate(sizeof value)) double(value))};
}

Value Graph::characters(Value::Type type, std::string_view text) {
  auto* header = new (allocate(sizeof(Text) + text.size())) Text{static_cast<std::uint32_t>(text.size())};
  std::ranges::copy(text, reinterpret_cast<char*>(header + 1));
  return {type, address_of(header)};
}

Value Graph::text(std::string_view value) { return characters(Value::Type::text, value); }

// A name is searched at each use, and those that mean something to us are short.
Value Graph::global(std::string_view name) {
  return characters(Value::Type::global, name.substr(0, longest_python_name));
}

Value Graph::tuple(std::span<const Value> items) {
  auto* header =
      new (allocate(sizeof(Tuple) + items.size_bytes())) Tuple{{}, static_cast<std::uint32_t>(items.size())};
  std::uninitialized_copy(items.begin(), items.end(), reinterpret_cast<Value*>(header + 1));
  return {Value::Type::tuple, address_of(header)};
}

Value Graph::node(Node::Kind kind, Value callable, Value arguments) {
  return {Value::Type::node, address_of(new (allocate(sizeof(Node))) Node{
                                 .kind = kind, .callable = callable, .arguments = arguments})};
}

void Graph::append(Node& node, std::span<const Value> items) {
  if (items.size() > node.capacity - node.size) {
    const std::size_t capacity = std::max(node.size + items.size(), std::size_t{2} * node.capacity);
    auto* grown = static_cast<Value*>(allocate(capacity * sizeof(Value)));
    std::uninitialized_copy_n(node.items, node.size, grown);
    node.items = grown;
    node.capacity = static_cast<std::uint32_t>(capacity);
  }
  std::uninitialized_copy(items.begin(), items.end(), node.items + node.size);
  node.size += static_cast<std::uint32_t>(items.size());
}

Value Graph::take_blob(Cursor& cursor, std::uint64_t size) {
  if (sources_.empty() || sources_.back() != cursor.storage()) sources_.push_back(cursor.storage());
  const Blob blob{.source = &sources_.back(), .offset = cursor.position(), .size = size};
  cursor.skip(size);
  return {Value::Type::blob, address_of(new (allocate(sizeof blob)) Blob(blob))};
}

Value Graph::take_text(Cursor& cursor, std::uint64_t size) {
  constexpr std::uint64_t longest_kept = 512;
  return size <= longest_kept ? text(cursor.take(size)) : take_blob(cursor, size);
}

StoragePtr Graph::bytes_of(Value value) {
  if (const Blob* blob = value.pointer_if<Blob>(Value::Type::blob)) {
    return range_of(*blob->source, blob->offset, blob->size);
  }
  return value.type() == Value::Type::text ? storage_holding(std::string(value.text())) : nullptr;
}

std::optional<Value> Graph::find(Value mapping, std::string_view key) {
  if (!mapping.is_mapping()) return std::nullopt;
  const std::span<const Value> items = mapping.items();
  spend(items.size() / 2);
  // As in Python, the last of a repeated key holds.
  for (std::size_t end = items.size(); end >= 2; end -= 2) {
    if (items[end - 2].text() == key) return items[end - 1];
  }
  return std::nullopt;
}

std::optional<std::string> Graph::name_of(Value key) {
  spend(1 + key.text().size() / 32);
  if (key.type() == Value::Type::text) return std::string(key.text());
  if (const auto number = key.integer()) return std::to_string(*number);
  if (const auto truth = key.boolean()) return *truth ? "True" : "False";
  const Blob* blob = key.pointer_if<Blob>(Value::Type::blob);
  if (blob == nullptr || blob->size > longest_name) return std::nullopt;
  spend(100 + blob->size);
  return read_bytes(**blob->source, blob->offset, blob->size);
}

std::size_t entry_count(Value container) {
  if (container.is_mapping()) return container.items().size() / 2;
  return container.is_sequence() ? container.items().size() : 0;
}

Entry entry_at(Value container, std::size_t index) {
  if (container.is_mapping()) return {container[2 * index], container[2 * index + 1]};
  return {Value::of_integer(static_cast<std::int64_t>(index)), container[index]};
}

}  // namespace weightport
