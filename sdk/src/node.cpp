#include <weightport/sdk/detail/node.hpp>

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

Json expression_json(const Node& node) {
  Json json = node.fields ? *node.fields : Json::object();
  auto& fields = json.get_ref<Json::object_t&>();
  fields.emplace("op", node.op);
  if (node.op == "source") {
    fields.emplace("name", node.name);
  } else if (node.op == "slice") {
    fields.emplace("axis", node.axis);
    fields.emplace("start", node.start);
    fields.emplace("stop", node.start + node.shape[node.axis]);
  } else if (node.op == "concat") {
    fields.emplace("axis", node.axis);
  } else if (node.op == "permute") {
    fields.emplace("axes", node.axes);
  } else if (node.op == "fill") {
    fields.emplace("value", node.value);
  }
  if (node.op == "fill" || node.op == "custom" || node.op == "cast") fields.emplace("dtype", node.dtype);
  if (node.op == "fill" || node.op == "custom" || node.op == "reshape") fields.emplace("shape", node.shape);

  if (node.op == "concat" || node.op == "custom" || node.operands.size() > 1) {
    Json& inputs = fields["inputs"] = Json::array();
    for (const auto& operand : node.operands) inputs.push_back(expression_json(*operand));
  } else if (!node.operands.empty()) {
    fields.emplace("of", expression_json(*node.operands.front()));
  }
  return json;
}

void append_expression(std::string& out, const Node& node) { out += json_text(expression_json(node)); }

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
