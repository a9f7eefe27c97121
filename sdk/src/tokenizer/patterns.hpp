// The ways in which llama.cpp cuts text before byte-level BPE, by `tokenizer.ggml.pre`.
#pragma once

#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/input.hpp>

namespace weightport::sdk::detail::tokenizing {

struct Pattern {
  std::string name;
  std::vector<std::string> splits{};  // with none, ByteLevel's own expression cuts
  bool splits_digits = false;
  bool ignores_merges = false;         // llama.cpp then also adds the first token, unless told otherwise
  std::vector<std::string> aliases{};  // that other converters write
};

// Null for an unknown name.
const Pattern* pattern_named(std::string_view name);

// The one for a pre-tokenizer's steps, which end in ByteLevel. Refuses if there is none.
const Pattern& pattern_for(const std::vector<Json>& steps, bool ignore_merges);

Json pre_tokenizer_of(const Pattern& pattern);

}  // namespace weightport::sdk::detail::tokenizing
