#include "tokenizer/vocabulary.hpp"

#include <bit>

#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

uint32_t hash_of_token(std::string_view text) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(text));
}

}  // namespace

TokenIds::TokenIds(const std::vector<Token>& tokens)
    : tokens_(&tokens), slots_(std::bit_ceil(2 * tokens.size() + 1)) {}

size_t TokenIds::place_of(std::string_view text, uint32_t hash) const {
  for (size_t next = hash;; ++next) {
    const size_t place = next & (slots_.size() - 1);
    const Slot& slot = slots_[place];
    if (slot.id == vacant || (slot.hash == hash && (*tokens_)[slot.id].text == text)) return place;
  }
}

size_t TokenIds::add(size_t id) {
  const std::string_view text = (*tokens_)[id].text;
  const uint32_t hash = hash_of_token(text);
  Slot& slot = slots_[place_of(text, hash)];
  if (slot.id == vacant) slot = {hash, static_cast<uint32_t>(id)};
  return slot.id;
}

std::optional<size_t> TokenIds::find(std::string_view text) const {
  const Slot& slot = slots_[place_of(text, hash_of_token(text))];
  return slot.id == vacant ? std::nullopt : std::optional<size_t>(slot.id);
}

TokenIds ids_of(const std::vector<Token>& tokens) {
  TokenIds ids(tokens);
  for (size_t id = 0; id < tokens.size(); ++id) {
    const Token& token = tokens[id];
    if (token.type == TokenType::absent) continue;
    if (token.text.size() > longest_token)
      refuse("token ", id, " has ", token.text.size(), " bytes, and the limit is ", longest_token);
    if (const size_t earlier = ids.add(id); earlier != id)
      refuse("the token ", quote(token.text), " has two ids, ", earlier, " and ", id);
  }
  return ids;
}

bool is_matched_whole(const Token& token) {
  return token.type == TokenType::control || token.type == TokenType::user_defined ||
         token.type == TokenType::unknown;
}

std::string padding_name(size_t id) { return sentence("[PAD", id, "]"); }

std::string byte_token_name(unsigned byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return sentence("<0x", digits[byte / 16], digits[byte % 16], ">");
}

bool stops_by_spelling(std::string_view text, const TokenIds& ids) {
  // In gpt-oss, the first ends only a part of the answer. In Gemma 4, the second is plain text.
  if (text == "<|end|>") return !ids.contains("<|call|>") && !ids.contains("<|calls|>");
  if (text == "</s>") return !ids.contains("<|tool_response>");
  return is_one_of(
      text, {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|return|>",
             "<|call|>", "<|calls|>", "<|flush|>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "<turn|>",
             "<|tool_response>", "<EOT>", "[EOT]", "[EOS]", "<｜end▁of▁sentence｜>"});
}

void check_charsmap(std::string_view charsmap) {
  // The size of a trie, the trie, and the texts that it points to.
  constexpr size_t header = 4;
  if (charsmap.empty()) return;
  if (charsmap.size() <= header || little_endian(charsmap.substr(0, header)) >= charsmap.size() - header)
    refuse("the tokenizer's precompiled_charsmap is cut short");
}

}  // namespace weightport::sdk::detail::tokenizing
