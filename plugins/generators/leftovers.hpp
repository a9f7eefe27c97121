// Tensors that trainers and merging tools leave in a single file, and that no model reads.
#pragma once

#include <string_view>
#include <weightport/sdk/tensors.hpp>

namespace weightport::generators {

// Empty for any other tensor.
std::string_view reason_to_drop(std::string_view name);

void drop_leftovers(sdk::Tensors& tensors);

}  // namespace weightport::generators
