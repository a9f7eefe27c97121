#include "tokenizer/metadata.hpp"

#include <algorithm>
#include <cmath>

#include "config/values.hpp"
#include "tokenizer/patterns.hpp"
#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

constexpr std::string_view template_key = "tokenizer.chat_template";

std::string ggml_key(std::string_view name) { return sentence("tokenizer.ggml.", name); }

// WordPiece marks what continues a word, and llama.cpp what starts one.
void mark_word_starts(Token& token) {
  // An added token with capitals or punctuation is found only by its raw text.
  const bool is_word =
      std::ranges::all_of(token.text, [](char c) { return is_digit(c) || (c >= 'a' && c <= 'z'); });
  if (is_matched_whole(token) && (token.type != TokenType::user_defined || !is_word)) return;
  const bool continues = token.text.size() > 2 && token.text.starts_with("##");
  token.text = continues ? token.text.substr(2) : sentence(space_mark, token.text);
}

void mark_continuations(Token& token) {
  if (token.text.size() > space_mark.size() && token.text.starts_with(space_mark)) {
    token.text.erase(0, space_mark.size());
  } else if (token.type == TokenType::normal && !(token.text.starts_with('[') && token.text.ends_with(']'))) {
    // Early files leave the likes of [unused0] unmarked.
    token.text.insert(0, "##");
  }
}

void spell_for_llama_cpp(Tokenizer& tokenizer) {
  constexpr float score_of_padding = -10000;
  for (size_t id = 0; id < tokenizer.tokens.size(); ++id) {
    Token& token = tokenizer.tokens[id];
    if (token.type == TokenType::absent) {
      token = {padding_name(id), score_of_padding, TokenType::unused};
    } else if (tokenizer.kind == Kind::wordpiece) {
      mark_word_starts(token);
    } else if (tokenizer.kind == Kind::sentencepiece && token.type == TokenType::user_defined) {
      // llama.cpp looks for these before it marks the spaces.
      token.text = replaced(token.text, space_mark, " ");
    }
  }
  ids_of(tokenizer.tokens);  // respelling may have made two tokens alike
}

void write_tokens(std::vector<Token> tokens, bool with_scores, Plan& plan) {
  const auto write = [&](std::string_view name, const char* type, const auto& value_of) {
    Json::array_t values;
    values.reserve(tokens.size());
    for (Token& token : tokens) values.emplace_back(value_of(token));
    plan.typed_metadata[ggml_key(name)] = {type, std::move(values)};
  };
  write("tokens", "string", [](Token& token) { return std::move(token.text); });
  write("token_type", "i32", [](const Token& token) { return static_cast<int>(token.type); });
  if (with_scores) write("scores", "f32", [](const Token& token) { return token.score; });
}

void write_templates(const std::map<std::string, std::string>& templates, Plan& plan) {
  Json names = Json::array();
  for (const auto& [name, text] : templates) {
    const bool is_default = name == "default";
    plan.typed_metadata[sentence(template_key, is_default ? "" : "." + name)] = {"string", text};
    if (!is_default) names.push_back(name);
  }
  if (!names.empty()) plan.typed_metadata["tokenizer.chat_templates"] = {"string", std::move(names)};
}

// A list with an item for each token, or an empty one.
const Json::array_t& list_by_token(const Input& input, std::string_view name, size_t count) {
  const std::string key = ggml_key(name);
  const Json::array_t& list = as_list(input.metadata(key), key);
  if (!list.empty() && list.size() != count)
    refuse(key, " has ", list.size(), " items for ", count, " tokens");
  return list;
}

std::vector<Token> read_tokens(const Input& input) {
  const Json::array_t& texts = as_list(input.metadata(ggml_key("tokens")), ggml_key("tokens"));
  if (texts.empty() || texts.size() > most_tokens)
    refuse("tokenizer.ggml.tokens has ", texts.size(), " items, where 1 to ", most_tokens, " were expected");
  const Json::array_t& types = list_by_token(input, "token_type", texts.size());
  const Json::array_t& scores = list_by_token(input, "scores", texts.size());
  std::vector<Token> tokens(texts.size(), {.type = TokenType::normal});
  for (size_t id = 0; id < tokens.size(); ++id) {
    tokens[id].text = as_text(texts[id], "an item of tokenizer.ggml.tokens");
    if (tokens[id].text.empty()) tokens[id].text = sentence("[EMPTY_", id, "]");
    if (!types.empty()) {
      if (!types[id].is_number_integer() || types[id] < 0 || types[id] > static_cast<int>(TokenType::byte))
        refuse("tokenizer.ggml.token_type has ", abridged(types[id]), ", which is no type of token");
      tokens[id].type = types[id] == 0 ? TokenType::unused : static_cast<TokenType>(types[id].get<int>());
    }
    if (scores.empty()) continue;
    if (!scores[id].is_number() ||
        std::abs(scores[id].get<double>()) > double{std::numeric_limits<float>::max()})
      refuse("tokenizer.ggml.scores has no finite number for token ", id);
    tokens[id].score = scores[id].get<float>();
  }
  return tokens;
}

std::map<std::string, size_t> default_ids(Kind kind) {
  switch (kind) {
    case Kind::sentencepiece: return {{"unk", 0}, {"bos", 1}, {"eos", 2}};
    case Kind::unigram: return {{"pad", 0}, {"eos", 1}, {"unk", 2}};
    case Kind::wordpiece: return {{"pad", 0}, {"unk", 100}, {"bos", 101}, {"sep", 102}, {"mask", 103}};
    default: return {};
  }
}

void read_special_ids(const Input& input, Tokenizer& tokenizer) {
  const std::vector<Token>& tokens = tokenizer.tokens;
  for (const auto& [role, id] : default_ids(tokenizer.kind)) {
    if (id < tokens.size() && is_matched_whole(tokens[id])) tokenizer.special[role] = id;
  }
  const auto read = [&](const Role& role) {
    // Like llama.cpp, this passes over an id that no token has.
    const Json& id = input.metadata(role.key);
    if (id.is_number_integer() && id >= 0 && id < tokens.size())
      tokenizer.special[role.name] = id.get<size_t>();
  };
  read({"bos", "tokenizer.ggml.cls_token_id"});
  std::ranges::for_each(roles, read);
  if (tokenizer.kind == Kind::wordpiece && tokenizer.special.contains("sep"))
    tokenizer.special["eos"] = tokenizer.special["sep"];
}

void read_flags(const Input& input, Tokenizer& tokenizer) {
  const auto flag = [&](std::string_view name, bool usual) {
    return as_flag(input.metadata(ggml_key(name)), ggml_key(name)).value_or(usual);
  };
  const Kind kind = tokenizer.kind;
  const Pattern* pattern = kind == Kind::byte_level ? pattern_named(tokenizer.pre) : nullptr;
  const bool usually_starts = pattern != nullptr ? pattern->ignores_merges : kind == Kind::sentencepiece;
  tokenizer.add_bos =
      (kind == Kind::wordpiece || kind == Kind::gemma4 || flag("add_bos_token", usually_starts)) &&
      tokenizer.special.contains("bos");
  tokenizer.add_eos = (kind == Kind::wordpiece || flag("add_eos_token", kind == Kind::unigram)) &&
                      tokenizer.special.contains("eos");
  tokenizer.add_space_prefix = kind != Kind::gemma4 && flag("add_space_prefix", kind == Kind::sentencepiece);
  tokenizer.remove_extra_whitespaces = flag("remove_extra_whitespaces", false);
  const auto is_capital = [](const Token& token) { return is_one_of(token.text, {"A", "I", "T"}); };
  tokenizer.lower_case = flag("normalizer.lowercase", std::ranges::none_of(tokenizer.tokens, is_capital));
  tokenizer.strip_accents = flag("normalizer.strip_accents", tokenizer.lower_case);
  std::string name(text_or_empty(input.metadata("general.name")));
  std::ranges::transform(name, name.begin(),
                         [](char c) { return is_letter(c) ? static_cast<char>(c | ' ') : c; });
  tokenizer.strips_like_phi3 =
      name.find("phi3") != std::string::npos || name.find("phi-3") != std::string::npos;
}

}  // namespace

void write_metadata(Tokenizer tokenizer, Plan& plan) {
  const auto write = [&](std::string_view name, const char* type, Json value) {
    plan.typed_metadata[ggml_key(name)] = {type, std::move(value)};
  };
  const Kind kind = tokenizer.kind;
  const bool has_pieces = kind != Kind::byte_level && kind != Kind::wordpiece;
  spell_for_llama_cpp(tokenizer);
  write("model", "string", model_names.at(static_cast<size_t>(kind)));
  if (kind != Kind::gemma4) write("pre", "string", tokenizer.pre);
  write_tokens(std::move(tokenizer.tokens), has_pieces, plan);
  if (kind == Kind::byte_level || kind == Kind::gemma4)
    write("merges", "string", std::move(tokenizer.merges));
  for (const Role& role : roles) {
    if (tokenizer.special.contains(role.name))
      plan.typed_metadata[role.key] = {"u32", tokenizer.special[role.name]};
  }
  write("add_bos_token", "bool", tokenizer.add_bos);
  write("add_eos_token", "bool", tokenizer.add_eos);
  // Between the two texts of a pair, llama.cpp would put it after the end token, which is the same one.
  if (tokenizer.add_bos || tokenizer.add_eos) write("add_sep_token", "bool", false);
  if (kind != Kind::wordpiece) write("add_space_prefix", "bool", has_pieces && tokenizer.add_space_prefix);
  if (kind == Kind::unigram) write("remove_extra_whitespaces", "bool", tokenizer.remove_extra_whitespaces);
  if (!tokenizer.charsmap.empty())
    write("precompiled_charsmap", "u8",
          std::vector<uint8_t>(tokenizer.charsmap.begin(), tokenizer.charsmap.end()));
  if (kind == Kind::wordpiece) {
    write("normalizer.lowercase", "bool", tokenizer.lower_case);
    write("normalizer.strip_accents", "bool", tokenizer.strip_accents);
  }
  // Nothing but the name tells llama.cpp to strip.
  if (tokenizer.strips_like_phi3) plan.typed_metadata["general.name"] = {"string", "Phi-3"};
  write_templates(tokenizer.chat_templates, plan);
}

Tokenizer read_metadata(const Input& input, Kind kind) {
  Tokenizer tokenizer{.kind = kind, .pre = std::string(text_or_empty(input.metadata(ggml_key("pre"))))};
  std::vector<Token>& tokens = tokenizer.tokens;
  tokens = read_tokens(input);
  if (kind == Kind::wordpiece) std::ranges::for_each(tokens, mark_continuations);
  while (tokens.size() > 1 && tokens.back().text == padding_name(tokens.size() - 1)) tokens.pop_back();
  read_special_ids(input, tokenizer);
  read_flags(input, tokenizer);
  const std::string charsmap_key = ggml_key("precompiled_charsmap");
  for (const Json& byte : as_list(input.metadata(charsmap_key), charsmap_key)) {
    if (!byte.is_number_integer()) refuse(charsmap_key, " is not a list of bytes");
    tokenizer.charsmap += static_cast<char>(byte.get<int64_t>());
  }
  check_charsmap(tokenizer.charsmap);
  const std::string named = sentence(template_key, ".");
  for (const std::string& key : input.metadata_keys()) {
    if (key != template_key && !key.starts_with(named)) continue;
    tokenizer.chat_templates[key == template_key ? "default" : key.substr(named.size())] =
        as_text(input.metadata(key), key);
  }
  return tokenizer;
}

}  // namespace weightport::sdk::detail::tokenizing
