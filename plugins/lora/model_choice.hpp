// Which model an adapter is for, by its names and widths.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lora/adapter.hpp"

namespace lora {

// The component and the linear or convolutional layer that a stem names in that model's pipeline.
std::optional<std::pair<std::string, Layer>> locate(const Architecture& model, const Stem& stem);

// One that has every entry's module. Null where several have, and give different outputs: the plan then asks.
const Architecture* choose_model(const Input& input, const std::vector<Entry>& entries, Plan& plan);

}  // namespace lora
