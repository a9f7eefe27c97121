// Links the tensors whose values alone tell what they belong with.
#pragma once

#include "engine/workers.hpp"
#include "learn/pair.hpp"

namespace weightport::learning {

// Adds the link, if the values agree and some rule can say how.
bool try_link(Pair& pair, const BySide<Items>& items, const std::string& guess = "");

void propose_renames(Pair& pair);
void propose_splits_and_joins(Pair& pair, Workers& workers);

}  // namespace weightport::learning
