// Whether --base describes the input, where no family is there to tell.
#pragma once

#include "plan/plan.hpp"

namespace weightport {

// Throws Failure::misfit if the base has weights, and they are of another width, depth or model than the
// plan's.
void check_base_fits(const Plan& plan, const FileSourcePtr& base);

// A base's configuration says how its own weights are stored. This makes it say how the plan's are.
void describe_storage(Json& config, const Plan& plan);

}  // namespace weightport
