// The first stage, which comes before detection: --drop, and then --rename. `edits` has the two lists.
#pragma once

#include <span>

#include "convert/opening.hpp"
#include "plan/plan.hpp"

namespace weightport {

// Throws Failure::usage for a --rename that is not OLD=NEW.
Selection edits_in(const Request& request);

// Refuses one that matches no tensor of any of these models, which are not yet edited.
void refuse_idle_edits(std::span<const ModelPtr> models, const Selection& edits);

// A pipeline's components are edited as they are opened.
ModelPtr edited(const ModelPtr& model, const Selection& edits);
void edit_in_place(Model& model, const Selection& edits);

// Whether one of them is COMPONENT/*, which leaves out the whole of a pipeline's component.
bool drops_component(const std::vector<std::string>& patterns, const std::string& component);

// Adds what its model has lost to the plan's `dropped`.
void list_dropped(Plan& plan);

}  // namespace weightport
