// An adapter in the target's layout.
#pragma once

#include "lora/adapter.hpp"

namespace lora {

void write_diffusers(const Input& input, Adapter adapter, Plan& plan);

// For `kohya` and `comfyui`, which differ only in a transformer's names.
void write_kohya(const Input& input, Adapter adapter, Plan& plan);

}  // namespace lora
