// The stage before the adapters: each weight becomes the weighted mean of its like in several models.
#pragma once

#include "convert/dequantising.hpp"
#include "convert/planning.hpp"

namespace weightport {

// Opens the request's other models as the input was opened, and edits them all. Gives the edited input.
ModelPtr edit_inputs(Planning& planning, const ModelPtr& input, const Selection& edits,
                     const Monitor& monitor);

// `plan` gives the input in its own layout, dequantised as `unwanted` says, and afterwards the mean.
void average_models(Plan& plan, Planning& planning, Configs& configs, Unwanted unwanted);

// Each model's share of the mean, from the input's on.
std::vector<double> shares_of(const Plan& plan);

}  // namespace weightport
