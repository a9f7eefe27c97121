#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <variant>
#include <vector>

#include "plan/tensor_index.hpp"

namespace weightport {

// What each operation needs beyond its operands and its result's dtype and shape (docs/plans.md).
namespace op {

struct Source {
  const Tensor* tensor = nullptr;
};
struct Slice {
  std::size_t axis = 0;
  std::int64_t start = 0;
};
struct Concat {
  std::size_t axis = 0;
};
struct Permute {
  Shape axes;
};
struct Reshape {};
struct Fill {
  double value = 0;
};
struct Cast {};
struct Resize {
  std::string mode;
  bool antialias = false;
  std::vector<double> scales;  // none, or one for each of the last two axes
};
struct Custom {
  std::string step;
  std::string arguments;  // JSON
};

}  // namespace op

// A checked expression: every operand fits, and the dtype and shape are the inferred ones.
struct Expression {
  std::variant<op::Source, op::Slice, op::Concat, op::Permute, op::Reshape, op::Fill, op::Cast, op::Resize,
               op::Custom>
      operation;
  DType dtype = DType::f32;
  Shape shape;
  std::vector<Expression> operands;
};

// A plugin may know fields that this host does not. A person has more likely mistyped one.
enum class UnknownFields { ignore, refuse };

// Throws Failure::bad_plan.
Expression parse_expression(const nlohmann::json& json, const TensorIndex& inputs, UnknownFields unknown);

std::string expression_text(const Expression& expression, const TensorIndex& inputs);

inline Expression source_of(const Tensor& tensor) {
  return {op::Source{&tensor}, tensor.dtype, tensor.shape};
}

// Calls `visit` with the expression and with each one inside it.
template <class Visit>
void for_each_node(const Expression& expression, const Visit& visit) {
  visit(expression);
  for (const Expression& operand : expression.operands) for_each_node(operand, visit);
}

template <class Operation>
bool has_operation(const Expression& expression) {
  bool found = false;
  for_each_node(expression, [&](const Expression& node) {
    found = found || std::holds_alternative<Operation>(node.operation);
  });
  return found;
}

// Calls `visit` with each input tensor that the expression reads, perhaps more than once.
template <class Visit>
void for_each_source(const Expression& expression, const Visit& visit) {
  for_each_node(expression, [&](const Expression& node) {
    if (const auto* source = std::get_if<op::Source>(&node.operation)) visit(*source->tensor);
  });
}

}  // namespace weightport
