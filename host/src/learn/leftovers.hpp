#pragma once

#include "learn/rule.hpp"

namespace weightport::learning {

// Finds the tied copies, and the tensors that seem to have a counterpart which no rule gives. What stays open
// is in one layout alone.
void account_for_leftovers(Pair& pair);

// A rule for each series of open tensors. Those that one of `rules` would take are unexplained instead.
std::vector<Rule> one_sided_rules(Pair& pair, const std::vector<Rule>& rules);

}  // namespace weightport::learning
