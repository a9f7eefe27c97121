// A pipeline as one file. A family sorts the file's tensors into components, or joins those again, and each
// component is planned as a model of its own (docs/plans.md).
#pragma once

#include "convert/planning.hpp"

namespace weightport {

// The plan of any input: a model, a pipeline's folder, or a file of several models.
Plan plan_input(Planning& planning, const ModelPtr& input);

// What the names in a saved plan are of. One that joins a pipeline reads its tensors as COMPONENT/NAME.
ModelPtr input_of_saved_plan(const ModelPtr& input, const Json& saved);

// Whether it makes a pipeline's folder of one file.
bool is_split(const Plan& plan);

// All the tensors of a pipeline's folder, as COMPONENT/NAME.
ModelPtr as_one_model(const Model& pipeline);

}  // namespace weightport
