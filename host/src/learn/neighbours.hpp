#pragma once

#include "learn/pair.hpp"

namespace weightport::learning {

// Links tensors whose contents are like others' (fresh norms, zero biases, counters) by the names around
// them. Each such link says what settled it, and those that no name settles stay open.
void settle_by_names(Pair& pair);

}  // namespace weightport::learning
