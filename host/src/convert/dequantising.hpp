// The stage before the layout: quantised weights become plain floats.
#pragma once

#include <optional>

#include "conventions/quantisation.hpp"
#include "convert/configs.hpp"
#include "convert/opening.hpp"
#include "plan/plan.hpp"

namespace weightport {

// The quantised weights that the later stages cannot take.
enum class Unwanted : std::uint8_t { scaled_fp8, fp8 };

// Of those, or of all with --dequantize. Nothing where there are no such weights. Otherwise `configs` goes on
// to describe the plain model. `inputs` are the model's own tensors.
std::optional<Plan> plan_dequantising(const ModelPtr& model, const TensorIndex& inputs, Configs& configs,
                                      const Request& request, Unwanted unwanted);

// Whether the plan gives codes whose scales are other tensors, by their names or by its configuration.
bool has_scales(const Plan& plan, Configs& configs);

}  // namespace weightport
