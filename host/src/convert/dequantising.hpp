// The stage before the layout: quantised weights become plain floats.
#pragma once

#include <optional>

#include "conventions/quantisation.hpp"
#include "convert/configs.hpp"
#include "convert/opening.hpp"
#include "plan/plan.hpp"

namespace weightport {

// Nothing where there are no such weights. Otherwise `configs` goes on to describe the plain model.
std::optional<Plan> plan_dequantising(const ModelPtr& model, const TensorIndex& inputs, Configs& configs,
                                      Dequantise what);

}  // namespace weightport
