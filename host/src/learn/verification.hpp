#pragma once

#include <optional>

#include "convert/opening.hpp"
#include "engine/workers.hpp"
#include "learn/pair.hpp"

namespace weightport::learning {

struct Verdict {
  std::size_t compared = 0;
  std::optional<DType> precision;  // in which tensors of two dtypes agree, if there are any
};

// Converts each model with the recipe, as any conversion would, and compares it with the other. The
// unexplained tensors are left out. Throws unless all else is equal.
Verdict verify_recipe(const std::string& recipe, const BySide<ModelPtr>& models, const Pair& pair,
                      Workers& workers);

}  // namespace weightport::learning
