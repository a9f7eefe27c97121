#pragma once

#include <cstdint>
#include <weightport/sdk.hpp>

namespace diffusers {

using namespace weightport::sdk;

enum class Kind : uint8_t { unet, controlnet, vae };

inline constexpr const char* single_file = "single-file";

}  // namespace diffusers
