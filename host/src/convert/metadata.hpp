// What an output's header says beside its tensors.
#pragma once

#include "formats/table.hpp"
#include "plan/plan.hpp"

namespace weightport {

// Text, and the provenance. No path or time, so that the same input gives the same bytes anywhere.
std::map<std::string, std::string> output_metadata(const Plan& plan, const Format& format);

// The input's where the layout stays, and the plan's. It points into the plan.
std::map<std::string_view, const TypedValue*> output_typed_metadata(const Plan& plan);

// An entry of the provenance, such as "target"; or nothing.
std::string recorded(const Model& model, std::string_view key);

}  // namespace weightport
