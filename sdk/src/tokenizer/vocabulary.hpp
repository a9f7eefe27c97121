// A tokenizer as GGUF can hold it. Both directions go through this form.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/input.hpp>

namespace weightport::sdk::detail::tokenizing {

inline constexpr size_t most_tokens = 2'000'000;
inline constexpr size_t most_merges = 5'000'000;
inline constexpr size_t longest_token = 4096;  // in bytes

// What SentencePiece writes for a space.
inline constexpr std::string_view space_mark = "▁";

// GGUF and SentencePiece number them alike. `absent` is an id that no token has.
enum class TokenType { absent, normal, unknown, control, user_defined, unused, byte };

struct Token {
  std::string text{};
  float score = 0;
  TokenType type = TokenType::absent;
};

enum class Kind { byte_level, sentencepiece, gemma4, unigram, wordpiece };

// `tokenizer.ggml.model`, in the order of Kind.
inline constexpr std::array<std::string_view, 5> model_names = {"gpt2", "llama", "gemma4", "t5", "bert"};

// A part that a token plays, as transformers and GGUF spell it.
struct Role {
  const char* name;
  const char* key;
};

inline constexpr std::array<Role, 8> roles = {{
    {"bos", "tokenizer.ggml.bos_token_id"},
    {"eos", "tokenizer.ggml.eos_token_id"},
    {"unk", "tokenizer.ggml.unknown_token_id"},
    {"sep", "tokenizer.ggml.seperator_token_id"},
    {"pad", "tokenizer.ggml.padding_token_id"},
    {"mask", "tokenizer.ggml.mask_token_id"},
    {"eot", "tokenizer.ggml.eot_token_id"},
    {"eom", "tokenizer.ggml.eom_token_id"},
}};

struct Tokenizer {
  Kind kind = Kind::byte_level;
  std::string pre = "default";
  std::vector<Token> tokens{};
  Json merges = Json::array();                          // each "left right"
  std::map<std::string, size_t> special{};              // by role
  std::map<std::string, std::string> chat_templates{};  // by name, of which one may be "default"
  std::string charsmap{};                               // SentencePiece's compiled normaliser
  bool add_bos = false;
  bool add_eos = false;
  bool add_space_prefix = false;
  bool remove_extra_whitespaces = false;
  bool lower_case = true;  // this and the next are WordPiece's
  bool strip_accents = true;
  bool strips_like_phi3 = false;
};

// Ids by text, in a flat table: a node for each token would take most of the time that reading them does.
class TokenIds {
 public:
  // At first it has none of `tokens`, which outlive it and keep their number.
  explicit TokenIds(const std::vector<Token>& tokens);

  // Gives the id that the token's text already has, or else its own.
  size_t add(size_t id);

  std::optional<size_t> find(std::string_view text) const;
  bool contains(std::string_view text) const { return find(text).has_value(); }

 private:
  static constexpr uint32_t vacant = UINT32_MAX;

  struct Slot {
    uint32_t hash = 0;
    uint32_t id = vacant;
  };

  // Of the slot that has the text, or where it would go.
  size_t place_of(std::string_view text, uint32_t hash) const;

  const std::vector<Token>* tokens_;
  std::vector<Slot> slots_;
};

// Refuses a token that stands twice, on which llama.cpp aborts, and one that is too long.
TokenIds ids_of(const std::vector<Token>& tokens);

// Whether llama.cpp looks for it in the text before anything else, as transformers does for added tokens.
bool is_matched_whole(const Token& token);

std::string padding_name(size_t id);

// "<0x0A>"
std::string byte_token_name(unsigned byte);

// Whether llama.cpp ends generation at a token of this spelling, whatever the metadata says.
bool stops_by_spelling(std::string_view text, const TokenIds& ids);

// In a model whose name says Phi-3, llama.cpp strips the spaces after all added tokens but these.
inline constexpr std::array<std::string_view, 3> unstripped_in_phi3 = {"<unk>", "<s>", "<|endoftext|>"};

void check_charsmap(std::string_view charsmap);

}  // namespace weightport::sdk::detail::tokenizing
