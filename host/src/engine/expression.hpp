#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/mosaic.hpp"
#include "tensor/tensor.hpp"

namespace weightport {

struct Expression;

// One of the operations of docs/plans.md, with its arguments. plan/ defines them all.
struct Operation {
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  virtual std::string_view name() const = 0;
  // Its arguments as members of a JSON object.
  virtual std::string arguments(const Expression& /*node*/) const { return ""; }
  // As the free function `lower`, for a node that is not empty.
  virtual Mosaic lower(const Expression& node) const = 0;
  // Throws if something that running it takes is not installed.
  virtual void check_tools() const {}
  // Whether it takes more time than moving its bytes does.
  virtual bool is_costly() const { return false; }
};

// A checked expression: every operand fits, and the dtype and shape are the inferred ones.
struct Expression {
  const Tensor* source = nullptr;  // an input tensor as it is, in place of an operation
  std::shared_ptr<const Operation> operation;
  DType dtype = DType::f32;
  SharedShape shape;
  Shared<std::vector<Expression>> operands;
};

inline Expression source_of(const Tensor& tensor) {
  return {.source = &tensor, .dtype = tensor.dtype, .shape = tensor.shape};
}

// A mosaic with the expression's row-major bytes, though perhaps another shape. Nothing is read or
// computed yet. The expression outlives it.
Mosaic lower(const Expression& expression);
// The same in its own stored_shape.
Mosaic lower_in_shape(const Expression& expression);

// Calls `visit` with the expression and with each one inside it.
template <class Visit>
void for_each_node(const Expression& expression, const Visit& visit) {
  visit(expression);
  for (const Expression& operand : expression.operands) for_each_node(operand, visit);
}

// Calls `visit` with each input tensor that the expression reads, perhaps more than once.
template <class Visit>
void for_each_source(const Expression& expression, const Visit& visit) {
  for_each_node(expression, [&](const Expression& node) {
    if (node.source != nullptr) visit(*node.source);
  });
}

}  // namespace weightport
