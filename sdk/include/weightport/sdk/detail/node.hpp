#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/refusal.hpp>

namespace weightport::sdk::detail {

// One operation of a plan's expression, with the dtype and shape of its result.
struct Node {
  std::string_view op;
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<std::shared_ptr<const Node>> operands;
  std::string fields;  // those of the JSON object beside `op` and the operands

  size_t terms = 1;  // the operations of the whole expression, as it is written out

  std::string name;           // source
  size_t axis = 0;            // slice, concat
  int64_t start = 0;          // slice
  std::vector<int64_t> axes;  // permute
  double value = 0;           // fill
  std::string reason;         // fill
};

// An operand that is used twice is written twice, so a chain of such steps doubles at each.
inline std::shared_ptr<const Node> finished(Node node) {
  constexpr size_t most_terms = 100'000;
  for (const auto& operand : node.operands) node.terms += operand->terms;
  if (node.terms > most_terms) misuse("an expression has more than ", most_terms, " operations");
  return std::make_shared<const Node>(std::move(node));
}

inline void append_expression(std::string& out, const Node& node) {
  out.append(R"({"op":")").append(node.op).append("\",").append(node.fields);
  if (node.op == "concat" || node.op == "custom") {
    out += R"(,"inputs":[)";
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (i > 0) out += ',';
      append_expression(out, *node.operands[i]);
    }
    out += ']';
  } else if (!node.operands.empty()) {
    out += R"(,"of":)";
    append_expression(out, *node.operands.front());
  }
  out += '}';
}

inline std::string expression_text(const Node& node) {
  std::string out;
  append_expression(out, node);
  return out;
}

// The sources and fills of an expression, from left to right.
inline void collect_leaves(const Node& node, std::vector<const Node*>& leaves) {
  if (node.operands.empty()) leaves.push_back(&node);
  for (const auto& operand : node.operands) collect_leaves(*operand, leaves);
}

inline std::vector<const Node*> leaves_of(const Node& node) {
  std::vector<const Node*> leaves;
  collect_leaves(node, leaves);
  return leaves;
}

inline bool identical(const Node& a, const Node& b) {
  return &a == &b || (a.op == "source" && b.op == "source" && a.name == b.name);
}

inline int64_t element_count(const std::vector<int64_t>& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) refuse("no tensor can have shape ", shape);
  }
  return count;
}

}  // namespace weightport::sdk::detail
