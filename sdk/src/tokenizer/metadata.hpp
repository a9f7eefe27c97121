// A Tokenizer as GGUF's entries, and back.
#pragma once

#include <optional>
#include <weightport/sdk/plan.hpp>

#include "tokenizer/vocabulary.hpp"

namespace weightport::sdk::detail::tokenizing {

// Respells the tokens as llama.cpp wants them, and names the absent ones.
void write_metadata(Tokenizer tokenizer, Plan& plan);

// In transformers' spelling, and without the padding at the end. What the file omits is llama.cpp's default.
// The merges are left in the input.
Tokenizer read_metadata(const Input& input, Kind kind);

}  // namespace weightport::sdk::detail::tokenizing
