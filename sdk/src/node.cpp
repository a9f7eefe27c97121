#include <weightport/sdk/detail/node.hpp>

#include "concat_parts.hpp"

namespace weightport::sdk::detail {

namespace {

void collect_leaves(const Node& node, std::vector<const Node*>& leaves) {
  if (node.operands.empty()) leaves.push_back(&node);
  for (const auto& operand : node.operands) collect_leaves(*operand, leaves);
}

}  // namespace

std::shared_ptr<const Node> finished(Node node) {
  constexpr size_t most_terms = 100'000;
  for (const auto& operand : node.operands) node.terms += operand->terms;
  if (node.terms > most_terms) misuse("an expression has more than ", most_terms, " operations");
  return std::make_shared<const Node>(std::move(node));
}

// As text, since a tree takes ten times as long, and a large mixture of experts has 100,000 nodes.
void append_expression(std::string& out, const Node& node) {
  const auto put = [&](std::string_view key, const auto& value) {
    out.append(R"(,")").append(key).append(R"(":)");
    append(out, value);
  };
  out.append(R"({"op":")").append(node.op) += '"';
  if (node.fields) {
    for (const auto& field : node.fields->items()) put(field.key(), json_text(field.value()));
  }
  if (node.op == "source") put("name", json_string(node.name));
  if (node.op == "slice" || node.op == "concat") put("axis", node.axis);
  if (node.op == "slice") {
    put("start", node.start);
    put("stop", node.start + node.shape[node.axis]);
  }
  if (node.op == "permute") put("axes", node.axes);
  if (node.op == "fill") put("value", json_text(node.value));
  if (node.op == "fill" || node.op == "custom" || node.op == "cast") put("dtype", json_string(node.dtype));
  if (node.op == "fill" || node.op == "custom" || node.op == "reshape") put("shape", node.shape);

  const bool has_list = node.op == "concat" || node.op == "custom" || node.operands.size() > 1;
  if (has_list) out += R"(,"inputs":[)";
  if (!has_list && !node.operands.empty()) out += R"(,"of":)";
  for (const auto& operand : node.operands) {
    if (&operand != node.operands.data()) out += ',';
    append_expression(out, *as_given_to(node, operand).node());
  }
  out += has_list ? "]}" : "}";
}

Json expression_json(const Node& node) {
  std::string text;
  append_expression(text, node);
  return Json::parse(std::string_view(text));
}

std::vector<const Node*> leaves_of(const Node& node) {
  std::vector<const Node*> leaves;
  collect_leaves(node, leaves);
  return leaves;
}

bool identical(const Node& a, const Node& b) {
  return &a == &b || (a.op == "source" && b.op == "source" && a.name == b.name && a.fields == b.fields);
}

int64_t element_count(const std::vector<int64_t>& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) refuse("no tensor can have shape ", shape);
  }
  return count;
}

}  // namespace weightport::sdk::detail
