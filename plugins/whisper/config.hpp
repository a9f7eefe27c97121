// OpenAI's `dims` and transformers' config.json.
#pragma once

#include "whisper/rules.hpp"

namespace whisper {

// The configuration beside the input, unless it is that of some other model.
inline Json own_config(const Input& input, const Model& model) {
  const Json& config = input.config("config.json");
  const bool is_other = contradicts(member(config, "model_type"), "whisper") ||
                        contradicts(member(config, "d_model"), model.size(D));
  return is_other ? Json() : config;
}

// The head count of the encoder or the decoder, in each layout's spelling.
struct HeadKeys {
  const char* dims;
  const char* config;
  const char* option;  // which wins over `heads`
};

inline constexpr HeadKeys encoder_heads{"n_audio_head", "encoder_attention_heads", "heads"};
inline constexpr HeadKeys decoder_heads{"n_text_head", "decoder_attention_heads", "decoder_heads"};

inline void choose_heads(Config& config, const Input& input, const Model& model, const HeadKeys& keys) {
  const int64_t width = model.size(D);
  const bool is_dims = input.target() == "original";
  Choice choice{.setting = input.positive_setting(keys.option) ? keys.option : "heads",
                .given = member(input.value("dims"), keys.dims),
                .reason = "the tensors cannot tell the number of attention heads"};
  if (choice.given.is_null()) choice.given = member(own_config(input, model), keys.config);
  // Only a folder can report what it assumes.
  if (!is_dims && (width == 384 || width == 512 || width == 768 || width == 1024 || width == 1280)) {
    choice.assumed = width / 64;
    choice.reason = "every release has heads of size 64";
  }
  const auto heads = config.choose_positive(is_dims ? keys.dims : keys.config, choice);
  if (heads && width % *heads != 0) refuse(*heads, " heads do not divide the width, ", width);
}

inline Config dims_of(const Input& input, const Model& model) {
  Config dims(input);
  dims.derive("n_mels", model.size(mels));
  dims.derive("n_vocab", model.size(vocabulary));
  dims.derive("n_audio_state", model.size(D));
  dims.derive("n_text_state", model.size(D));
  dims.derive("n_audio_ctx", model.size(audio_positions));
  dims.derive("n_text_ctx", model.size(text_positions));
  dims.derive("n_audio_layer", model.count("e"));
  dims.derive("n_text_layer", model.count("d"));
  for (const HeadKeys& keys : {encoder_heads, decoder_heads}) choose_heads(dims, input, model, keys);
  return dims;
}

// transformers' defaults are those of the English vocabulary, and do not load with a smaller one.
inline void assume_special_tokens(Config& config, int64_t vocabulary_size) {
  constexpr int64_t english_size = 51'864;
  constexpr int64_t space = 220;
  const bool is_released = vocabulary_size >= english_size;
  const int64_t end_of_text = !is_released ? 0 : vocabulary_size == english_size ? 50'256 : 50'257;
  const std::string reason = is_released ? "as in OpenAI's tokenizer for this vocabulary"
                                         : "a stand-in: no release has this vocabulary";
  for (const char* key : {"pad_token_id", "bos_token_id", "eos_token_id"})
    config.assume(key, end_of_text, reason);
  config.assume("decoder_start_token_id", is_released ? end_of_text + 1 : 0, reason);
  config.assume("begin_suppress_tokens", is_released ? Shape{space, end_of_text} : Shape(), reason);
}

inline Config config_of(const Input& input, const Model& model) {
  const Json own = own_config(input, model);
  Config config(input, own);
  config.derive("model_type", "whisper");
  config.derive("architectures", Json::array({"WhisperForConditionalGeneration"}));
  config.derive("num_mel_bins", model.size(mels));
  config.derive("vocab_size", model.size(vocabulary));
  config.derive("d_model", model.size(D));
  config.derive("encoder_ffn_dim", model.size(4 * D));
  config.derive("decoder_ffn_dim", model.size(4 * D));
  config.derive("max_source_positions", model.size(audio_positions));
  config.derive("max_target_positions", model.size(text_positions));
  config.derive("encoder_layers", model.count("e"));
  config.derive("decoder_layers", model.count("d"));
  config.derive("tie_word_embeddings", true);
  for (const HeadKeys& keys : {encoder_heads, decoder_heads}) choose_heads(config, input, model, keys);
  if (!own.contains("pad_token_id")) assume_special_tokens(config, model.size(vocabulary));
  return config;
}

}  // namespace whisper
