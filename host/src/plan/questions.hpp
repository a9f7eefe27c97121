#pragma once

#include "base/json.hpp"
#include "plan/operations.hpp"

namespace weightport {

// Answers what a plugin asks about the input's values while it plans.
// Throws Failure::bad_plan for a question that makes no sense.
Json answer_about_values(const Json& question, const TensorIndex& inputs, const Scope& scope = {});

}  // namespace weightport
