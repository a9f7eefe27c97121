// What adapters do to single tensors, as expressions.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <weightport/options.hpp>

#include "plan/plan.hpp"

namespace weightport {

struct Change {
  std::optional<Expression> replacement;
  std::vector<Expression> deltas;
};

// By the tensors' places in a plan.
using Changes = std::map<std::size_t, Change>;

inline bool is_eight_bits(DType dtype) {
  return is_floating(dtype) && !is_packed(dtype) && element_size(dtype) == 1;
}

// The dtype of the first input tensor that it reads; its own if there is none.
inline DType stored_as(const Expression& value) {
  return value.operands.empty() ? value.dtype : stored_as(value.operands.front());
}

// The replacement or the value, plus the deltas, in this dtype.
Expression changed(Expression value, Change change, DType dtype);

// Each keeps its dtype, unless that is a quantised one and the request gives another. Throws Failure::misfit
// where it does not, and for a change that would part two tied tensors.
void apply_changes(Changes changes, Plan& plan, const Request& request);

// `view` makes another layout of `inputs`. Gives the changes to those that amount to `changes` to its
// outputs. Throws Failure::misfit where it does more to one of these than to move or cast values.
Changes pulled_back(Changes changes, const Plan& view, std::span<const Expression> inputs);

}  // namespace weightport
