// The tokens that are matched whole, from each file that may list them.
#include <algorithm>
#include <set>

#include "config/values.hpp"
#include "tokenizer/reading.hpp"
#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

constexpr float score_of_added = -1000;

// Text, or an object with `content`. Empty for null.
std::string content_of(const Json& token, std::string_view what) {
  return token.is_null() ? "" : as_text(token.is_object() ? member(token, "content") : token, what);
}

// In transformers, special_tokens_map.json wins, unless the configuration is of the kind that replaced it.
const Json& named_in_files(const Reading& reading, const std::string& key) {
  const Json& configured = reading.setting(key);
  const Json& mapped = member(reading.place.json("special_tokens_map.json"), key);
  const bool is_replaced = !reading.setting("added_tokens_decoder").is_null();
  return mapped.is_null() || (is_replaced && !configured.is_null()) ? configured : mapped;
}

struct Named {
  std::string role;  // empty for a further special token
  std::string text;
};

// In the order in which transformers gives ids to those that the vocabulary lacks.
std::vector<Named> named_tokens(const Reading& reading, const TokenIds& ids) {
  std::vector<Named> named;
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    const std::string key = sentence(role, "_token");
    named.push_back({role, content_of(named_in_files(reading, key), "the tokenizer's " + key)});
    const auto usual = reading.usual_names.find(role);
    if (named.back().text.empty() && usual != reading.usual_names.end() && ids.contains(usual->second))
      named.back().text = usual->second;
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : named_in_files(reading, key))
      named.push_back({"", content_of(token, sentence("one of the tokenizer's ", key))});
  }
  std::erase_if(named, [](const Named& each) { return each.text.empty(); });
  return named;
}

void add_listed_tokens(Reading& reading) {
  const Json& decoder = reading.setting("added_tokens_decoder");
  for (const auto& [number, entry] : as_object(decoder, "added_tokens_decoder")) {
    const auto whole = whole_number(number);
    const size_t id = as_id(whole ? Json(*whole) : Json(number), "a key of added_tokens_decoder");
    const AddedToken token = added_token(entry);
    AddedToken& known = reading.added.emplace(id, token).first->second;
    if (known.text == token.text) {
      known = token;
    } else {
      reading.inexact("token ", id, " is ", quote(known.text), " in tokenizer.json, but ", quote(token.text),
                      " in tokenizer_config.json. The file would have the first");
    }
  }
  if (!decoder.is_null()) return;
  for (const auto& [text, id] : as_object(reading.place.json("added_tokens.json"), "added_tokens.json"))
    reading.added.emplace(as_id(id, "an id in added_tokens.json"), AddedToken{.text = text});
}

TokenType type_of_added(const AddedToken& token) {
  // llama.cpp hides control tokens, and its parser of Gemma 4's answers must see these.
  if (is_one_of(token.text, {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
                             "<tool_response|>", R"(<|"|>)"})) {
    return TokenType::user_defined;
  }
  const std::string& text = token.text;
  const bool looks_special =
      (text.starts_with("<|") && text.ends_with("|>")) || (text.starts_with("<｜") && text.ends_with("｜>"));
  return token.special || looks_special ? TokenType::control : TokenType::user_defined;
}

void put_added(const AddedToken& added, Token& token) {
  if (token.text != added.text) token = {added.text, score_of_added};
  token.type = type_of_added(added);
}

// The model cannot take them in transformers either.
void report_tokens_without_rows(const Reading& reading, const std::vector<Named>& named) {
  // Gemma 3's text models come with the first, and padding is often named without a row.
  std::set<std::string> harmless = {"<image_soft_token>"};
  for (const Named& each : named) {
    if (is_one_of(each.role, {"pad", "unk", "mask"})) harmless.insert(each.text);
  }
  for (const Named& each : named) {
    if (is_one_of(each.role, {"bos", "eos"})) harmless.erase(each.text);
  }
  std::vector<std::string> texts;
  for (auto each = reading.added.lower_bound(reading.rows); each != reading.added.end(); ++each)
    texts.push_back(each->second.text);
  if (texts.empty()) return;
  const bool is_harmless =
      std::ranges::all_of(texts, [&](const auto& text) { return harmless.contains(text); });
  (is_harmless ? reading.plan->warnings : reading.plan->inexact)
      .push_back(sentence("the tokenizer has more tokens than the embedding's ", reading.rows,
                          " rows, so the file lacks ", some_of(texts)));
}

void report_holes(const Reading& reading) {
  const std::vector<Token>& tokens = reading.tokenizer.tokens;
  const auto is_absent = [](const Token& token) { return token.type == TokenType::absent; };
  const auto hole = std::ranges::find_if(tokens, is_absent);
  if (std::all_of(hole, tokens.end(), is_absent)) return;
  reading.inexact("the tokenizer's ids have a hole at ", hole - tokens.begin(),
                  ", and transformers may then number its added tokens otherwise than the files do");
}

// Releases pad by some hundred rows, and a few by some thousand.
void report_padding(const Reading& reading) {
  constexpr size_t always_allowed = 2048;
  const auto count =
      static_cast<size_t>(std::ranges::count(reading.tokenizer.tokens, TokenType::absent, &Token::type));
  if (count == 0) return;
  const std::string words =
      sentence("the tokenizer has no token for ", count, " of the embedding's ", reading.rows, " rows");
  if (count > std::max(always_allowed, reading.rows / 10)) {
    reading.inexact(words, ". Is it another model's?");
  } else {
    reading.plan->notes.push_back(words + ", so the vocabulary is padded");
  }
}

// Such a token gets the normaliser's space itself, and the text after it gets none.
void report_normalized(const Reading& reading) {
  if (!reading.normalizer_prepends) return;
  std::vector<std::string> texts;
  for (const auto& [id, token] : reading.added) {
    if (token.normalized && id < reading.rows) texts.push_back(token.text);
  }
  if (texts.empty()) return;
  reading.warn("this tokenizer has ", some_of(texts),
               " as normalized, and so finds them only after a space or at the start. llama.cpp finds them "
               "anywhere and puts a space after them, so the text there may get other tokens");
}

void settle_stripping(const TokenIds& ids, Reading& reading) {
  const auto is_there = [&](std::string_view text) { return ids.contains(text); };
  bool is_like_phi3 = is_there("</s>") && std::ranges::all_of(unstripped_in_phi3, is_there);
  std::vector<std::string> texts;
  for (const auto& [id, token] : reading.added) {
    const bool phi3_strips = std::ranges::count(unstripped_in_phi3, token.text) == 0;
    is_like_phi3 = is_like_phi3 && token.rstrip == phi3_strips && !token.lstrip && !token.single_word;
    if (token.lstrip || token.rstrip || token.single_word) texts.push_back(token.text);
  }
  // WordPiece drops all spaces anyway.
  if (texts.empty() || reading.tokenizer.kind == Kind::wordpiece) return;
  reading.tokenizer.strips_like_phi3 = is_like_phi3;
  if (is_like_phi3) return;
  reading.warn("llama.cpp ignores the lstrip, rstrip or single_word of ", some_of(texts),
               ", so the text next to them may get other tokens");
}

}  // namespace

AddedToken added_token(const Json& entry) {
  const std::string& text = as_text(member(entry, "content"), "the content of an added token");
  if (text.empty() || text.size() > longest_token)
    refuse("an added token has ", text.size(), " bytes, where 1 to ", longest_token, " were expected");
  const bool special = flag_in(entry, "special").value_or(false);
  return {.text = text,
          .special = special,
          .lstrip = flag_in(entry, "lstrip").value_or(false),
          .rstrip = flag_in(entry, "rstrip").value_or(false),
          .single_word = flag_in(entry, "single_word").value_or(false),
          .normalized = flag_in(entry, "normalized").value_or(!special)};
}

TokenIds place_added_tokens(Reading& reading) {
  Tokenizer& tokenizer = reading.tokenizer;
  add_listed_tokens(reading);
  size_t next_id = tokenizer.tokens.size();
  tokenizer.tokens.resize(reading.rows);
  std::set<std::string> without_rows;
  for (const auto& [id, token] : reading.added) {
    next_id = std::max(next_id, id + 1);
    if (id < reading.rows) {
      put_added(token, tokenizer.tokens[id]);
    } else {
      without_rows.insert(token.text);
    }
  }
  TokenIds ids = ids_of(tokenizer.tokens);
  const std::vector<Named> named = named_tokens(reading, ids);
  for (const auto& [role, text] : named) {
    if (without_rows.contains(text)) continue;
    const std::optional<size_t> known = ids.find(text);
    const size_t id = known ? *known : next_id++;
    const auto [added, is_new] = reading.added.try_emplace(id, AddedToken{.text = text});
    if (id >= reading.rows) {
      without_rows.insert(text);
      continue;
    }
    Token& token = tokenizer.tokens[id];
    added->second.special |= is_new || !role.empty() || !reading.frame;
    if (token.type != TokenType::unknown) put_added(added->second, token);
    ids.add(id);
    // The model's own unknown token is the one that it gives.
    if (!role.empty() && (role != "unk" || !tokenizer.special.contains(role))) tokenizer.special[role] = id;
  }
  report_tokens_without_rows(reading, named);
  report_holes(reading);
  report_padding(reading);
  report_normalized(reading);
  settle_stripping(ids, reading);
  return ids;
}

}  // namespace weightport::sdk::detail::tokenizing
