#pragma once

#include "base/storage.hpp"

namespace weightport {

enum class Container : std::uint8_t { safetensors, zip, pytorch_legacy, pickle, msgpack, json };

// Tells by the first bytes. Refuses any other file, saying what it is where that can be told.
Container identify(const Storage& file);

}  // namespace weightport
