// An adapter in the target's layout.
#pragma once

#include "lora/adapter.hpp"

namespace lora {

void write_diffusers(const Input& input, Adapter adapter, Plan& plan);

// For `kohya` and `comfyui`, which differ only in a transformer's names.
void write_kohya(const Input& input, Adapter adapter, Plan& plan);

// Whether it is Stable Diffusion's, and already has kohya's names, which are asked for.
bool stays_as_it_is(const Input& input, const Adapter& adapter);

}  // namespace lora
