// What the formats that are built on a pickle share. They differ in where a PyTorch storage's bytes are.
#pragma once

#include <string>

#include "formats/bytes/input.hpp"
#include "formats/pickle/torch_tensors.hpp"
#include "formats/pickle/unpickle.hpp"
#include "formats/weights.hpp"

namespace weightport {

// `separator` joins nested keys.
Weights pickled_weights(Graph& graph, const Pickle& pickle, char separator, const OpenStorage& open,
                        const Input& input, const std::string& select);

}  // namespace weightport
