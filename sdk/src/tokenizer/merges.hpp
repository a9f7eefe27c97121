// BPE's merges, and the scores that stand for them in SentencePiece.
#pragma once

#include <string>
#include <vector>

#include "tokenizer/vocabulary.hpp"

namespace weightport::sdk::detail::tokenizing {

// Refuses a merge that does not join two tokens into a third.
void check_merges(const std::vector<Token>& tokens, const Json& merges);

// Gives each token minus the index of the first merge that makes it.
void score_by_merges(std::vector<Token>& tokens, const Json& merges);

// Every way to cut a piece into two, best score first.
Json merges_from_scores(const std::vector<Token>& tokens);

// The ordinary tokens whose own text the merges turn into something else. Without any, `ignore_merges`
// changes nothing.
std::vector<std::string> unreachable_tokens(const Tokenizer& tokenizer, const TokenIds& ids);

}  // namespace weightport::sdk::detail::tokenizing
