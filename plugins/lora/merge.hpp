// An adapter of any kind and dialect, as changes to a base model's tensors.
#pragma once

#include <weightport/sdk/merge.hpp>

namespace lora {

weightport::sdk::Merge merge_into(const weightport::sdk::Input& adapter, weightport::sdk::Base base,
                                  double scale);

}  // namespace lora
