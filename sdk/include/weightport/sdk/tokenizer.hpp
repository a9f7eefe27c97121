// Tokenizers, between transformers' files and GGUF's metadata. What llama.cpp would tokenise otherwise is
// refused.
#pragma once

#include <weightport/sdk/plan.hpp>

namespace weightport::sdk {

// Reads the tokenizer and the chat template from beside the input or else from --base, and adds their
// `tokenizer.*` entries to the plan, with any warning. The vocabulary is padded to the embedding's `rows`.
// `config` is the language model's, whose special ids count where the tokenizer's files give none.
void add_tokenizer_metadata(const Input& input, int64_t rows, const Json& config, Plan& plan);

// The way back: adds the tokenizer's files to the plan's folder, which must be there, and notes what is lost.
// Gives the special ids under config.json's keys, such as "eos_token_id".
Json add_tokenizer_files(const Input& input, Plan& plan);

}  // namespace weightport::sdk
