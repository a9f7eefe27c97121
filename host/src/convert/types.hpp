// The last stage: --dtype, and the outputs that --keep-dtype spares from it and from a quantisation.
#pragma once

#include "convert/planning.hpp"
#include "engine/overflow.hpp"

namespace weightport {

// Of the plan and of its outputs, once their layout is final.
void settle_types(const Planning& planning, Plan& plan);

// Refuses a pattern that matches no output, and warns where there is nothing to be spared from.
void check_spared(const Request& request, Plan& plan);

// The names of the plan's own tensors that it spares.
std::vector<std::string> spared_names(const Plan& plan);

// The one dtype in which a library must load the plan's tensors, where sparing some rules out the cast's.
// It may read the spared ones.
std::optional<DType> dtype_for_spared(const Plan& plan);

// The refusal, with the --keep-dtype that would avoid it.
Error with_way_out(const Overflow& overflow, const Plan& plan);

// Runs `work`, which makes the plan's tensors.
template <class Work>
auto making(const Plan& plan, const Work& work) {
  try {
    return work();
  } catch (const Overflow& overflow) {
    throw with_way_out(overflow, plan);
  }
}

}  // namespace weightport
