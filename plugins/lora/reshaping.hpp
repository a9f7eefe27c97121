// Adapters of a model that was altered before it was trained: in its vocabulary, its head or its ties.
#pragma once

#include <optional>

#include "lora/transformers_models.hpp"

namespace lora {

// What the base must first become, or what is needed for that. Nothing if the adapter is for it as it is.
std::optional<Merge> reshaping_for(const Input& adapter, const Base& base, const Ties& ties);

}  // namespace lora
