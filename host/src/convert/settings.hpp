// What becomes of each --set.
#pragma once

#include "convert/job.hpp"

namespace weightport {

// The keys that a plan and its family's plugins take. A component's are there as COMPONENT.KEY too.
std::vector<std::string> settable_keys(const Registry& registry, const Plan& plan);

// Throws Failure::usage for keys that no plugin and no plan of the job takes: typing mistakes, most likely.
void refuse_unknown_settings(const Job& job);

// Which of a plan's descriptions an output holds, beside its tensors.
struct OutputKind {
  bool folder = false;
  bool wrapper = false;
};

// A sentence for each setting without which the output would be the same.
std::vector<std::string> idle_setting_warnings(const Job& job, OutputKind kind);

}  // namespace weightport
