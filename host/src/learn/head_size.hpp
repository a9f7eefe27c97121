// No tensor shows the head size of a rotary reordering, so the recipe checks it against the configuration.
#pragma once

#include <optional>

#include "learn/rule.hpp"
#include "plan/model.hpp"

namespace weightport::learning {

struct HeadSizeCheck {
  std::string file;
  std::string key;
  std::string fact;  // a member of the key's row: its "value", or its "size"
};

// From a file beside the model that states the head size, or the number of heads.
std::optional<HeadSizeCheck> head_size_check(const Model& model, const std::vector<Rule>& rules);

}  // namespace weightport::learning
