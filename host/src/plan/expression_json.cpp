#include "plan/expression_json.hpp"

#include <utility>

#include "base/error.hpp"

namespace weightport {
namespace {

constexpr int deepest_expression = 64;
// A few lines of expressions that share each other could stand for billions of nodes.
constexpr std::size_t most_repeated_nodes = 1'000'000;

}  // namespace

Expression ExpressionReader::read(const Json& json, int depth) {
  if (depth > deepest_expression) {
    fail(Failure::limit, "expressions are nested more than {} deep", deepest_expression);
  }
  if (in_shared_ && ++repeated_nodes_ > most_repeated_nodes) {
    fail(Failure::limit, "its shared expressions stand for more than {} nodes", most_repeated_nodes);
  }
  Fields fields(json, Failure::bad_plan);
  const std::string name = fields.text("op");
  Expression node;
  if (name == "source") {
    node = read_source(fields.text_or("input", ""), fields.text("name"));
  } else if (name == "shared") {
    node = read_shared(fields.integer("index"), depth);
  } else {
    const OperationKind& kind = operation_named(name);
    if (kind.operands == Operands::one) node.operands.push_back(read(fields.require("of"), depth + 1));
    if (kind.operands == Operands::list) {
      for (const Json& input : fields.list("inputs")) node.operands.push_back(read(input, depth + 1));
    }
    if (!node.operands.empty()) {
      node.dtype = node.operands[0].dtype;
      node.shape = node.operands[0].shape;
    }
    node.operation = kind.read(fields, node, scope_);
    byte_size(node.dtype, node.shape);  // refuses a shape that overflows
  }
  if (scope_.unknown == UnknownFields::refuse) fields.refuse_unknown();
  return node;
}

Expression ExpressionReader::read_source(const std::string& input, const std::string& name) {
  const TensorIndex* index = input.empty() ? &inputs_ : scope_.named ? scope_.named(input) : nullptr;
  if (index == nullptr) fail(Failure::bad_plan, "there is no input {}", quote(input));
  const TensorIndex::Entry* entry = index->find(name);
  if (entry == nullptr) {
    fail(Failure::bad_plan, "the {} has no tensor {}", input.empty() ? "input" : input, quote(name));
  }
  if (input.empty()) used_[entry - inputs_.sorted().data()] = true;
  return entry->value();
}

Expression ExpressionReader::read_shared(std::int64_t index, int depth) {
  if (index < 0 || index >= std::ssize(shared_))
    fail(Failure::bad_plan, "there is no shared expression {}", index);
  const bool was_in_shared = std::exchange(in_shared_, true);
  Expression node = read(shared_[index], depth + 1);
  in_shared_ = was_in_shared;
  return node;
}

// Written as text and not through a JSON tree, which would sort "op" into the middle of each expression and
// take a kilobyte a tensor.
std::string expression_text(const Expression& expression,
                            const std::function<std::string(const Tensor&)>& source_fields) {
  if (expression.source != nullptr)
    return text_of(R"({{"op": "source", {}}})", source_fields(*expression.source));
  std::string operands;
  for (const Expression& operand : expression.operands) {
    operands += (operands.empty() ? "" : ", ") + expression_text(operand, source_fields);
  }
  const Operation& operation = *expression.operation;
  const std::string arguments = operation.arguments(expression);
  std::string text =
      text_of(R"({{"op": "{}"{}{})", operation.name(), arguments.empty() ? "" : ", ", arguments);
  const Operands kind = operation_named(operation.name()).operands;
  if (kind == Operands::one) text += R"(, "of": )" + operands;
  if (kind == Operands::list) text += R"(, "inputs": [)" + operands + "]";
  return text + "}";
}

}  // namespace weightport
