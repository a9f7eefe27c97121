// Finds the files that hold a vocabulary, and reads each form of them.
#include <algorithm>

#include "config/values.hpp"
#include "tokenizer/json_file.hpp"
#include "tokenizer/merges.hpp"
#include "tokenizer/reading.hpp"
#include "tokenizer/sentencepiece.hpp"
#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

// Without "Fast". It counts only where there is no tokenizer.json to say how text is cut.
std::string class_of(const Reading& reading) {
  const Json& named = reading.setting("tokenizer_class");
  return replaced(text_or_empty(named.is_null() ? member(*reading.model_config, "tokenizer_class") : named),
                  "Fast", "");
}

// Its lines are a token in base64 and its rank.
bool is_tiktoken(std::string_view bytes) {
  const std::string_view line = take_line(bytes);
  return line.ends_with(" 0") || line.ends_with(" 0\r");
}

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

bool is_byte_token(std::string_view text) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return text.size() == 6 && text.starts_with("<0x") && text.ends_with('>') &&
         text.substr(3, 2).find_first_not_of(digits) == std::string_view::npos;
}

// The model file has the scores and types that tokenizer.json only implies. It counts unless it is stale.
void refine_by_piece_model(std::string_view bytes, Tokenizer& tokenizer) {
  const PieceModel model = read_piece_model(bytes, "tokenizer.model");
  const auto agrees = [](const Token& piece, const Token& token) {
    return piece.text == token.text || piece.type != TokenType::normal;
  };
  if (model.algorithm != PieceModel::Algorithm::bpe ||
      !std::ranges::equal(model.pieces, tokenizer.tokens, agrees))
    return;
  for (size_t id = 0; id < model.pieces.size(); ++id) {
    const Token& piece = model.pieces[id];
    Token& token = tokenizer.tokens[id];
    token.score = piece.score;
    // Which tokens are matched whole is for tokenizer.json to say.
    if (piece.text == token.text && !is_matched_whole(piece)) token.type = piece.type;
  }
  tokenizer.special.insert(model.special.begin(), model.special.end());
}

// llama.cpp's `gemma4` follows the merges themselves, but adds no space and cuts at line breaks.
bool suits_gemma4(const Reading& reading) {
  const auto reaches_over_lines = [](const Json& merge) {
    const std::string_view text = text_or_empty(merge);
    return text.find('\n') != std::string_view::npos &&
           text.find_first_not_of("\n ") != std::string_view::npos;
  };
  return reading.model_type().starts_with("gemma4") && !reading.tokenizer.add_space_prefix &&
         std::ranges::none_of(reading.tokenizer.merges, reaches_over_lines);
}

void finish_piece_bpe(Reading& reading) {
  Tokenizer& tokenizer = reading.tokenizer;
  for (Token& token : tokenizer.tokens) {
    if (is_byte_token(token.text)) token.type = TokenType::byte;
  }
  score_by_merges(tokenizer.tokens, tokenizer.merges);
  if (suits_gemma4(reading)) {
    tokenizer.kind = Kind::gemma4;
    return;
  }
  tokenizer.merges = Json::array();
  const auto bytes = reading.place.file("tokenizer.model");
  if (bytes && !is_lfs_pointer(*bytes)) refine_by_piece_model(*bytes, tokenizer);
}

void from_tokenizer_json(std::string_view text, const char* name, Reading& reading) {
  JsonFile file = read_json_file(text, name, reading.rows);
  Tokenizer& tokenizer = reading.tokenizer;
  tokenizer.tokens = std::move(file.tokens);
  tokenizer.merges = std::move(file.merges);
  read_pipeline(file.rest, reading);
  check_merges(tokenizer.tokens, tokenizer.merges);
  if (tokenizer.kind == Kind::sentencepiece) finish_piece_bpe(reading);
}

// T5's class adds them after the pieces, the last one first.
void add_sentinels(Reading& reading) {
  constexpr size_t usual_count = 100;
  const std::vector<Token>& tokens = reading.tokenizer.tokens;
  const auto is_sentinel = [](const Token& token) {
    return token.text.find("<extra_id_") != std::string::npos;
  };
  if (std::ranges::any_of(tokens, is_sentinel) || !reading.setting("added_tokens_decoder").empty() ||
      !reading.place.json("added_tokens.json").empty()) {
    return;
  }
  const Json& stated = reading.setting("extra_ids");
  if (stated.is_null() && (reading.model_type() != "t5" || tokens.size() + usual_count > reading.rows))
    return;
  const size_t count = stated.is_null() ? usual_count : as_id(stated, "tokenizer_config.json's extra_ids");
  check_vocabulary_fits("with its extra_ids, the tokenizer", tokens.size() + count, reading.rows);
  for (size_t i = 0; i < count; ++i)
    reading.added[tokens.size() + i] = {.text = sentence("<extra_id_", count - 1 - i, ">"), .special = true};
}

void from_piece_model(std::string_view bytes, const char* name, Reading& reading) {
  PieceModel model = read_piece_model(bytes, name);
  check_vocabulary_fits(name, model.pieces.size(), reading.rows);
  if (model.algorithm == PieceModel::Algorithm::other)
    refuse(name, " has a model_type of words or characters, and llama.cpp has only BPE and Unigram");
  if (model.treat_whitespace_as_suffix || !model.escape_whitespaces)
    refuse(name,
           " has treat_whitespace_as_suffix or lacks escape_whitespaces, which llama.cpp cannot follow");
  Tokenizer& tokenizer = reading.tokenizer;
  tokenizer.tokens = std::move(model.pieces);
  tokenizer.special = std::move(model.special);
  const std::string named = class_of(reading);
  const bool is_gemma = named.empty() ? reading.model_type().starts_with("gemma") : named == "GemmaTokenizer";
  tokenizer.add_space_prefix = as_flag(reading.setting("add_prefix_space"), "add_prefix_space")
                                   .value_or(model.add_dummy_prefix && !is_gemma);
  if (model.algorithm == PieceModel::Algorithm::unigram) {
    tokenizer.kind = Kind::unigram;
    tokenizer.charsmap = std::move(model.charsmap);
    tokenizer.remove_extra_whitespaces = model.remove_extra_whitespaces;
    tokenizer.add_eos = tokenizer.special.contains("eos");
    add_sentinels(reading);
    return;
  }
  tokenizer.kind = Kind::sentencepiece;
  tokenizer.add_bos = tokenizer.special.contains("bos");
  if (!model.charsmap.empty())
    reading.inexact(name, " normalises text by a precompiled_charsmap, which llama.cpp ignores for BPE");
  if (model.remove_extra_whitespaces)
    reading.inexact(name, " has remove_extra_whitespaces, which llama.cpp ignores for BPE");
}

// vocab.json and merges.txt do not say how text is cut, so the class must.
std::string pattern_of_class(const Reading& reading) {
  struct Row {
    std::string_view tokenizer_class, model_type, pattern;
  };
  constexpr std::array<Row, 3> rows = {{{"GPT2Tokenizer", "gpt2", "gpt-2"},
                                        {"Qwen3_5Tokenizer", "qwen3_5", "qwen35"},
                                        {"Qwen2Tokenizer", "qwen", "qwen2"}}};
  const std::string named = class_of(reading);
  for (const Row& row : rows) {
    if (named.empty() ? reading.model_type().starts_with(row.model_type) : named == row.tokenizer_class)
      return std::string(row.pattern);
  }
  refuse("vocab.json does not say how text is cut, and the tokenizer_class ",
         named.empty() ? "is not given" : abridged(named) + " is unknown", ". Put tokenizer.json beside it");
}

void from_vocab_json(std::string_view text, const char* name, Reading& reading) {
  constexpr size_t most_unmerged_tokens = 2000;
  Tokenizer& tokenizer = reading.tokenizer;
  tokenizer.tokens = read_json_file(text, name, reading.rows).tokens;
  tokenizer.pre = pattern_of_class(reading);
  const auto bytes = reading.place.file("merges.txt");
  if (!bytes) refuse("vocab.json has no merges.txt beside it");
  const std::string merges = plain_text(*bytes, "merges.txt");
  for (std::string_view left = merges; !left.empty();) {
    const std::string_view line = take_line(left);
    if (tokenizer.merges.size() == most_merges) refuse("merges.txt has over ", most_merges, " merges");
    if (!line.empty() && !line.starts_with("#version")) tokenizer.merges.push_back(line);
  }
  check_merges(tokenizer.tokens, tokenizer.merges);
  // Each token but the bytes and the added ones has its merge, and a cut text file shows no other sign.
  if (const size_t size = tokenizer.tokens.size(); size > tokenizer.merges.size() + most_unmerged_tokens)
    refuse("merges.txt has only ", tokenizer.merges.size(), " merges for ", size,
           " tokens. Was the download cut short?");
  for (const char* role : {tokenizer.pre == "gpt-2" ? "bos" : "pad", "eos", "unk"})
    reading.usual_names[role] = "<|endoftext|>";
}

void from_vocab_txt(std::string_view bytes, const char* name, Reading& reading) {
  const std::string named = class_of(reading);
  if (!is_one_of(named, {"", "BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MPNetTokenizer"}))
    refuse(name, " is for the tokenizer_class ", abridged(named),
           ", which does not cut text as llama.cpp does");
  const std::string text = plain_text(bytes, name);
  std::string_view left = std::string_view(text).substr(0, text.find_last_not_of('\n') + 1);
  check_vocabulary_fits(name, left.empty() ? 0 : static_cast<size_t>(std::ranges::count(left, '\n')) + 1,
                        reading.rows);
  Tokenizer& tokenizer = reading.tokenizer;
  while (!left.empty()) tokenizer.tokens.push_back({std::string(take_line(left)), 0, TokenType::normal});
  tokenizer.kind = Kind::wordpiece;
  tokenizer.add_bos = true;
  tokenizer.add_eos = true;
  for (const char* key : {"tokenize_chinese_chars", "do_basic_tokenize"}) {
    if (reading.setting(key) == false)
      reading.inexact("the tokenizer's ", key, " is false, which llama.cpp ignores");
  }
}

struct Form {
  const char* file;
  void (*read)(std::string_view bytes, const char* name, Reading& reading);
};

// The first that is there counts.
constexpr std::array<Form, 5> forms = {{{"tokenizer.json", from_tokenizer_json},
                                        {"tokenizer.model", from_piece_model},
                                        {"spiece.model", from_piece_model},
                                        {"vocab.json", from_vocab_json},
                                        {"vocab.txt", from_vocab_txt}}};

std::optional<std::string_view> bytes_of(const Form& form, const Place& place) {
  const auto bytes = place.file(form.file);
  return bytes && form.read == from_piece_model && is_tiktoken(*bytes) ? std::nullopt : bytes;
}

// A file's bytes last only until the next is read.
size_t digest_of(const Place& place, const std::string& name) {
  return std::hash<std::string_view>{}(place.file(name).value_or(""));
}

// The input's folder may hold any model's tokenizer, where the input is one file of many.
void report_unused_base(const Reading& reading) {
  const Place base{reading.place.input, true};
  if (reading.place.is_base || !base.input->has_base() || !has_tokenizer(base)) return;
  std::vector<std::string> names = settings_files_in(base);
  names.emplace_back(
      std::ranges::find_if(forms, [&](const Form& form) { return bytes_of(form, base).has_value(); })->file);
  std::erase_if(names, [&](const std::string& name) {
    return digest_of(base, name) == digest_of(reading.place, name);
  });
  if (names.empty()) return;
  reading.warn("the tokenizer beside the input is used, and not that of --base, which differs in ",
               some_of(names), ". For that of --base, move the input to a folder that has none");
}

void refuse_lfs_pointer(const Form& form, std::string_view bytes) {
  if (is_lfs_pointer(bytes))
    refuse(form.file, " is only a pointer of Git LFS. Fetch the file with `git lfs pull`");
}

[[noreturn]] void refuse_for_lack(const std::vector<Place>& places) {
  constexpr std::string_view advice = "Give --base FOLDER, a folder that has this model's tokenizer.json";
  for (const Place& place : places) {
    if (place.file("tokenizer.model")) {
      refuse(
          "tokenizer.model is a tiktoken file, which has neither the special tokens nor the way that text is "
          "cut. ",
          advice);
    }
    if (place.file("tekken.json"))
      refuse("tekken.json is Mistral's own form of tokenizer, and is not read. ", advice);
  }
  refuse("a GGUF file holds its tokenizer, and there is none beside the input",
         places.size() > 1 ? " or in --base. " : ". ", advice, " or tokenizer.model");
}

}  // namespace

std::string_view Reading::model_type() const {
  const Json& own = member(*model_config, "model_type");
  return text_or_empty(own.is_null() ? member(place.input->config("config.json"), "model_type") : own);
}

bool has_tokenizer(const Place& place) {
  return std::ranges::any_of(forms, [&](const Form& form) { return bytes_of(form, place).has_value(); });
}

void read_bare_vocabulary(Reading& reading) {
  for (const Form& form : forms) {
    const auto bytes = bytes_of(form, reading.place);
    if (!bytes) continue;
    refuse_lfs_pointer(form, *bytes);
    if (std::string_view(form.file).ends_with(".json")) {
      JsonFile file = read_json_file(*bytes, form.file, reading.rows);
      reading.tokenizer.tokens = std::move(file.tokens);
      read_added_tokens(file.rest, reading);
    } else {
      form.read(*bytes, form.file, reading);
    }
    return;
  }
}

void read_vocabulary(Reading& reading) {
  const Input* input = reading.place.input;
  std::vector<Place> places = {{input, false}};
  if (input->has_base()) places.push_back({input, true});
  for (const Place& place : places) {
    for (const Form& form : forms) {
      const auto bytes = bytes_of(form, place);
      if (!bytes) continue;
      refuse_lfs_pointer(form, *bytes);
      reading.place = place;
      form.read(*bytes, form.file, reading);
      report_unused_base(reading);
      return;
    }
  }
  refuse_for_lack(places);
}

}  // namespace weightport::sdk::detail::tokenizing
