#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/fields.hpp"
#include "plan/tensor_index.hpp"
#include "tensor/dense.hpp"

namespace weightport {

// A plugin may know fields that this host does not. A person has more likely mistyped one.
enum class UnknownFields { ignore, refuse };

// A plugin's `convert`, which computes a step into `output`. That has its final size.
struct StepRunner {
  std::string plugin;
  std::function<void(const std::string& step, const std::string& arguments, std::span<DenseTensor> inputs,
                     DenseTensor& output)>
      run;
};

// What an expression may name beside its own input's tensors. Each throws for what is not there.
struct Scope {
  UnknownFields unknown = UnknownFields::ignore;
  std::function<StepRunner(const std::string& plugin)> runner;  // without it, no step is allowed
  // Another input, such as "base"; null if there is none of that name.
  std::function<const TensorIndex*(const std::string& input)> named;
};

// Where an operation's JSON has its operands: nowhere, in "of", or in "inputs".
enum class Operands { none, one, list };

struct OperationKind {
  std::string_view name;
  Operands operands;
  // `node` has its operands, and the first one's dtype and shape. This checks them, and sets the result's.
  std::shared_ptr<const Operation> (*read)(Fields& fields, Expression& node, const Scope& scope);
};

template <class Kind>
std::shared_ptr<const Operation> read_as(Fields& fields, Expression& node, const Scope& scope) {
  if constexpr (std::is_constructible_v<Kind, Fields&, Expression&>) {
    return std::make_shared<const Kind>(fields, node);
  } else {
    return std::make_shared<const Kind>(fields, node, scope);
  }
}

// Throws Failure::bad_plan.
const OperationKind& operation_named(std::string_view name);
std::span<const OperationKind> computing_operations();

Expression read_operation(const OperationKind& kind, Fields& fields, std::vector<Expression> operands,
                          const Scope& scope);

// An operation on these operands, checked as in a plan. `arguments` are its other fields.
template <class... Values>
Expression made_by(std::string_view operation, const Json& arguments, Values... operands) {
  std::vector<Expression> list;
  list.reserve(sizeof...(operands));
  (list.push_back(std::move(operands)), ...);
  Fields fields(arguments, Failure::bad_plan);
  return read_operation(operation_named(operation), fields, std::move(list), {});
}

// The field "axis", which must be one of the shape's.
std::size_t read_axis(Fields& fields, const Shape& shape);

Shape with_length(Shape shape, std::size_t axis, std::int64_t length);

Expression cast_expression(Expression value, DType dtype);
bool is_cast(const Expression& value);

// A packed value dequantised, where that can be done; any other as it is.
Expression as_numbers(Expression value);

}  // namespace weightport
