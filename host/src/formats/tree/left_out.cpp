#include "formats/tree/left_out.hpp"

#include <algorithm>
#include <cmath>

#include "formats/limits.hpp"

namespace weightport {
namespace {

constexpr std::size_t room_for_one = 2000;

// The count is only reported, so what lies too deep, or round a cycle, adds nothing and stops nothing.
std::uint32_t count_from(Graph& graph, Value value, int depth) {
  if (value.is_tensor()) return 1;
  Marks* marks = value.marks();
  if (marks == nullptr || depth > deepest_tree) return 0;
  if (marks->counted != 0) return marks->tensors;
  marks->counted = 1;

  std::uint64_t sum = 0;
  graph.spend(value.items().size());
  for (const Value item : value.items()) sum += count_from(graph, item, depth + 1);
  if (const Node* node = value.node(); node != nullptr && !value.is_mapping()) {
    sum += count_from(graph, node->arguments, depth + 1) + count_from(graph, node->state, depth + 1);
  }
  marks->tensors = std::min<std::uint64_t>(sum, Marks::most_counted) & Marks::most_counted;
  return marks->tensors;
}

bool hides_from(Graph& graph, Value value, int depth) {
  Marks* marks = value.marks();
  if (marks == nullptr || marks->visited != 0 || marks->looked_into != 0) return false;
  if (value.is_tensor()) return true;
  if (depth > deepest_tree) return false;
  marks->looked_into = 1;
  graph.spend(value.items().size());
  const auto hides = [&](Value inner) { return hides_from(graph, inner, depth + 1); };
  const Node* node = value.node();
  return std::ranges::any_of(value.items(), hides) ||
         (node != nullptr && (hides(node->arguments) || hides(node->state)));
}

// A namespace is how command-line arguments are saved.
Value attributes_if_namespace(Value value) {
  const Node* node = value.node();
  const std::string_view name = node == nullptr ? "" : node->callable.global();
  return name == "argparse.Namespace" || name == "types.SimpleNamespace" ? node->state : value;
}

// Null for what JSON cannot say. `room` falls by one a value, and is 0 if it did not suffice.
Json plain_value(Graph& graph, Value given, int depth, std::size_t& room) {
  constexpr int deepest = 16;
  if (depth > deepest) room = 0;
  if (room == 0) return nullptr;
  --room;
  const Value value = attributes_if_namespace(given);
  if (const auto truth = value.boolean()) return *truth;
  if (const auto number = value.integer()) return *number;
  if (const auto number = value.real(); number && std::isfinite(*number)) return *number;
  if (value.type() == Value::Type::text && is_utf8(value.text())) return value.text();
  if (!value.is_mapping() && !value.is_sequence()) return nullptr;

  Json result = value.is_mapping() ? Json::object() : Json::array();
  for (std::size_t i = 0; i < entry_count(value) && room > 0; ++i) {
    const Entry entry = entry_at(value, i);
    Json item = plain_value(graph, entry.value, depth + 1, room);
    if (result.is_array()) {
      result.push_back(std::move(item));
    } else if (const auto key = graph.name_of(entry.key); key && is_utf8(*key)) {
      result[*key] = std::move(item);
    }
  }
  return result;
}

}  // namespace

std::uint64_t count_tensors(Graph& graph, Value value) { return count_from(graph, value, 0); }

bool hides_tensor(Graph& graph, Value value) { return hides_from(graph, value, 0); }

Json small_plain_value(Graph& graph, Value value) {
  std::size_t room = room_for_one;
  Json plain = plain_value(graph, value, 0, room);
  graph.spend(50 * (room_for_one - room));
  return room > 0 ? std::move(plain) : Json();
}

void LeftOutReport::add(std::string_view name, Value value) {
  const std::uint64_t tensors = count_tensors(*graph_, value);
  const Node* node = value.node();
  if (tensors == 0 && node != nullptr && node->kind == Node::Kind::attribute) return;

  constexpr std::size_t most_listed = 1000;
  std::vector<LeftOut>& listed = weights_->left_out;
  if (listed.size() == most_listed) listed.push_back({.name = "(others)"});
  if (listed.size() > most_listed) {
    listed.back().tensors += tensors;
    return;
  }
  const std::string& shown =
      listed.emplace_back(LeftOut{is_utf8(name) ? std::string(name) : escape(name), tensors}).name;
  if (tensors > 0) return;

  const std::size_t offered = std::min(room_for_values_, room_for_one);
  std::size_t room = offered;
  Json plain = plain_value(*graph_, value, 0, room);
  room_for_values_ -= offered - room;
  if (room > 0 && (!plain.is_null() || value.is_none())) weights_->values[shown] = std::move(plain);
}

}  // namespace weightport
