#pragma once

#include "lora/updates.hpp"

namespace lora {

// Claims plain LoRAs of the image generators. Their other kinds of adapter are near misses.
Match detect_adapter(const Input& input);

}  // namespace lora
