#pragma once

#include <functional>
#include <string>

#include "formats/tree/graph.hpp"
#include "formats/weights.hpp"

namespace weightport {

struct TreeRules {
  char separator = '.';            // joins nested keys
  bool only_params_wraps = false;  // Flax models have modules named "model"
  // Makes a tensor, without its name, from a node of that kind. Only the weights are ever asked for.
  std::function<Tensor(const Node&)> tensor_of;
};

// Follows `select`, unwraps, and flattens what is left. docs/formats.md has the rules.
Weights find_weights(Graph& graph, Value root, const TreeRules& rules, const std::string& select);

}  // namespace weightport
