// From a checkpoint and a request to a checked plan.
#pragma once

#include "api/state.hpp"
#include "registry/detection.hpp"

namespace weightport {

// The dtypes that a request can cast to.
inline bool is_requestable(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32;
}

Survey survey_checkpoint(const Registry& registry, const Checkpoint::State& input, const Request& request);

Detection detect_family(const Registry& registry, const Checkpoint::State& input, const Request& request);

// Settings that the plan has no use for are ignored here; see unused_settings.
Conversion plan_conversion(const Registry& registry, const Checkpoint& input, const Request& request);

// The keys among `settings` that neither the plugin nor its plan takes: typing mistakes, most likely.
std::vector<std::string> unused_settings(const Registry& registry, const Plan& plan,
                                         const std::map<std::string, std::string>& settings);

// Throws Failure::usage if there are any, with those that would be taken.
void refuse_unused_settings(const Registry& registry, const Plan& plan,
                            const std::map<std::string, std::string>& settings);

Conversion load_saved_plan(const Registry& registry, const Checkpoint& input, std::string_view text);

}  // namespace weightport
