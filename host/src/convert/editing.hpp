// The first stage, which comes before detection: --drop.
#pragma once

#include "convert/opening.hpp"
#include "plan/plan.hpp"

namespace weightport {

// The model without the tensors that match. A pipeline's components lose theirs as they are opened. Refuses a
// pattern that matches no tensor.
ModelPtr without_tensors(const ModelPtr& model, const std::vector<std::string>& patterns);

// Whether one of them is COMPONENT/*, which leaves out the whole of a pipeline's component.
bool drops_component(const std::vector<std::string>& patterns, const std::string& component);

// Drops them in place, for one of several models that the patterns are meant for.
void drop_tensors(Model& model, const std::vector<std::string>& patterns);

// Adds what its model has lost to the plan's `dropped`.
void list_dropped(Plan& plan);

}  // namespace weightport
