// Turns the numbers in names into indices, wherever the pair shows that they count blocks.
#pragma once

#include "learn/rule.hpp"

namespace weightport::learning {

// A rule for each series of links, in the hub's order and with no sizes yet.
std::vector<Rule> generalise_names(Pair& pair);

}  // namespace weightport::learning
