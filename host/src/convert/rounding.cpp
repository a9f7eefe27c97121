// A merge is rounded once, however many stages follow it.
#include <algorithm>

#include "convert/merging.hpp"

namespace weightport {
namespace {

bool only_moves(const Expression& value) {
  const std::string_view name = value.operation ? value.operation->name() : "";
  return name == "slice" || name == "concat" || name == "permute" || name == "reshape";
}

bool ends_in_rounding(const Expression& value, const Plan& plan) {
  if (is_cast(value)) return value.dtype != DType::f32 && is_merged(value, plan);
  return only_moves(value) && std::ranges::any_of(value.operands, [&](const Expression& operand) {
           return ends_in_rounding(operand, plan);
         });
}

// The same value in F32, without the roundings that it ends in.
void unround(Expression& value, const Plan& plan) {
  if (!ends_in_rounding(value, plan)) {
    if (value.dtype != DType::f32) value = cast_expression(std::move(value), DType::f32);
  } else if (is_cast(value)) {
    value = Expression(value.operands.front());
    unround(value, plan);
  } else {
    for (Expression& operand : value.operands.edit()) unround(operand, plan);
    value.dtype = DType::f32;
  }
}

void round_once(Expression& value, const Plan& plan) {
  if (value.operands.empty()) return;
  for (Expression& operand : value.operands.edit()) round_once(operand, plan);
  const bool rounds = is_cast(value) || (value.operation && value.operation->name().starts_with("quantize"));
  if (rounds && ends_in_rounding(value.operands.front(), plan)) unround(value.operands.edit().front(), plan);
  if (is_cast(value) && value.operands.front().dtype == value.dtype)
    value = Expression(value.operands.front());
}

}  // namespace

void round_merges_once(Plan& plan) {
  for (Expression& value : plan.values) {
    if (is_merged(value, plan)) round_once(value, plan);
  }
}

}  // namespace weightport
