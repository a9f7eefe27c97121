#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/input.hpp>

#include "tables/checked_rule.hpp"

namespace weightport::sdk::detail {

// Every part must hold every name of the first. A name that only a later part has is left for the plan to
// refuse as a stray.
Tensors join_parts(const Input& input, const Table& table);

}  // namespace weightport::sdk::detail
