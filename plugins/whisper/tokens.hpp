// OpenAI's code finds its special tokens from the size of the vocabulary alone.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <sstream>
#include <string>

#include "whisper/rules.hpp"

namespace whisper {

inline constexpr int64_t english_size = 51'864;
inline constexpr int64_t multilingual_size = 51'865;
inline constexpr int64_t large_v3_size = 51'866;  // which adds a language
inline constexpr int64_t english_end_of_text = 50'256;

// The vocabulary ends in <|notimestamps|> and 1501 timestamps.
inline int64_t no_timestamps_token(int64_t size) { return size - 1502; }

inline bool has_tokenizer(int64_t size) { return size >= english_size && size <= large_v3_size; }

// In the order of their tokens.
inline constexpr const char* languages =
    "en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th ur hr bg "
    "lt la mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa si km sn yo so "
    "af oc ka be tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln ha ba jw su yue";

// Brackets, notes and the like, which OpenAI's decoder never emits.
inline Shape non_speech_tokens(bool is_multilingual) {
  // clang-format off
  Shape tokens{1, 2, 7, 8, 9, 10, 14, 25, 26, 27, 28, 29, 31, 58, 59, 60, 61, 62, 63, 90, 91, 92, 93};
  const Shape english{
      357, 366, 438, 532, 685, 705, 796, 930, 1058, 1220, 1267, 1279, 1303, 1343, 1377, 1391, 1635, 1782,
      1875, 2162, 2361, 2488, 3467, 4008, 4211, 4600, 4808, 5299, 5855, 6329, 7203, 9609, 9959, 10563, 10786,
      11420, 11709, 11907, 13163, 13697, 13700, 14808, 15306, 16410, 16791, 17992, 19203, 19510, 20724, 22305,
      22935, 27007, 30109, 30420, 33409, 34949, 40283, 40493, 40549, 47282, 49146};
  const Shape multilingual{
      359, 503, 522, 542, 873, 893, 902, 918, 922, 931, 1350, 1853, 1982, 2460, 2627, 3246, 3253, 3268, 3536,
      3846, 3961, 4183, 4667, 6585, 6647, 7273, 9061, 9383, 10428, 10929, 11938, 12033, 12331, 12562, 13793,
      14157, 14635, 15265, 15618, 16553, 16604, 18362, 18956, 20075, 21675, 22520, 26130, 26161, 26435, 28279,
      29464, 31650, 32302, 32470, 36865, 42863, 47425, 49870, 50254};
  // clang-format on
  const Shape& rest = is_multilingual ? multilingual : english;
  tokens.insert(tokens.end(), rest.begin(), rest.end());
  return tokens;
}

// The tokens of transformers' generation_config.json. Added tokens leave the multilingual ones in place.
inline Json generation_tokens(int64_t size) {
  const bool is_multilingual = size >= multilingual_size;
  const int64_t end = size < english_size ? 0 : english_end_of_text + (is_multilingual ? 1 : 0);
  const int64_t start = size < english_size ? 0 : end + 1;
  constexpr int64_t space = 220;
  Json out = {{"pad_token_id", end},
              {"bos_token_id", end},
              {"eos_token_id", end},
              {"decoder_start_token_id", start},
              {"begin_suppress_tokens", size < english_size ? Shape() : Shape{space, end}}};
  if (!has_tokenizer(size)) return out;

  // Before <|notimestamps|> stand translate, transcribe, startoflm, startofprev and nospeech.
  const int64_t no_timestamps = no_timestamps_token(size);
  const int64_t translate = no_timestamps - 5;
  Shape suppressed = non_speech_tokens(is_multilingual);
  suppressed.push_back(start);
  for (int64_t token = translate; token < no_timestamps; ++token) suppressed.push_back(token);
  out.update({{"is_multilingual", is_multilingual},
              {"no_timestamps_token_id", no_timestamps},
              {"prev_sot_token_id", translate + 3},
              {"max_initial_timestamp_index", 50},
              {"suppress_tokens", suppressed}});
  // Without these, a prompt that names no language would have no task either.
  out["forced_decoder_ids"] = is_multilingual
                                  ? Json::array({Json::array({1, nullptr}), Json::array({2, translate + 1})})
                                  : Json::array({Json::array({1, no_timestamps})});
  if (!is_multilingual) return out;
  out["task_to_id"] = {{"translate", translate}, {"transcribe", translate + 1}};
  std::istringstream codes(languages);
  std::string code;
  for (int64_t token = start + 1; token < translate && codes >> code; ++token)
    out["lang_to_id"][sentence("<|", code, "|>")] = token;
  return out;
}

// Those that a config.json of transformers 4 may hold for Whisper's generate().
inline bool is_generation_key(std::string_view key) {
  constexpr std::array<std::string_view, 19> keys{"pad_token_id",
                                                  "bos_token_id",
                                                  "eos_token_id",
                                                  "decoder_start_token_id",
                                                  "begin_suppress_tokens",
                                                  "suppress_tokens",
                                                  "forced_decoder_ids",
                                                  "max_length",
                                                  "min_length",
                                                  "num_beams",
                                                  "do_sample",
                                                  "temperature",
                                                  "top_k",
                                                  "top_p",
                                                  "repetition_penalty",
                                                  "length_penalty",
                                                  "no_repeat_ngram_size",
                                                  "bad_words_ids",
                                                  "early_stopping"};
  return std::ranges::find(keys, key) != keys.end();
}

// transformers adds tokens at the end. OpenAI's code takes each for a language, which stands before the other
// special tokens.
inline std::optional<std::string> shifted_vocabulary(const Input& input, const Model& model) {
  const int64_t size = model.size(vocabulary);
  if (size <= english_end_of_text) return std::nullopt;  // Its decoder then fails at the first token.
  Json own = member(input.config("generation_config.json"), "no_timestamps_token_id");
  if (own.is_null()) own = member(input.base_config("generation_config.json"), "no_timestamps_token_id");
  // Without that file: large-v3 has 128 mel bands, and an English model starts with its own <|notimestamps|>.
  const bool is_english = member(input.config("config.json"), "forced_decoder_ids") ==
                          Json::array({Json::array({1, no_timestamps_token(english_size)})});
  const bool looks_extended =
      (size == large_v3_size && model.size(mels) == 80) || (is_english && size != english_size);
  if (has_tokenizer(size) && (own.is_null() ? !looks_extended : own == no_timestamps_token(size)))
    return std::nullopt;
  return sentence("the vocabulary of ", size,
                  " tokens is no release's, as where tokens were added. OpenAI's code "
                  "finds the special tokens from its size, and would shift them all");
}

}  // namespace whisper
