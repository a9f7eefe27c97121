// What the configurations of Flux.1, Flux.2 and Qwen-Image have in common.
#pragma once

#include "generators/family.hpp"

namespace weightport::generators {

// `patch` is the class's default, which only divides the last layer's rows among channels.
void configure_like_flux(Configuration& config, const Model& model, int64_t patch);

}  // namespace weightport::generators
