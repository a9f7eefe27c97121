// OpenAI's names, which are the hub, against transformers'.
#pragma once

#include <string>
#include <weightport/sdk.hpp>

namespace whisper {

using namespace weightport::sdk;

inline const Dim D("D"), mels("mels"), vocabulary("vocabulary");
inline const Dim audio_positions("audio_positions"), text_positions("text_positions");

inline void add_attention(const Rules& block, const std::string& openai, const std::string& transformers) {
  const Rules attention = block.under(openai + ".", transformers + ".");
  attention.rename("query.*", "q_proj.*", {D, D});
  attention.rename("key.weight", "k_proj.weight", {D, D});
  attention.rename("value.*", "v_proj.*", {D, D});
  attention.rename("out.*", "out_proj.*", {D, D});
  block.rename(openai + "_ln.*", transformers + "_layer_norm.*", {D});
}

inline Rules transformers_rules() {
  const Rules rules;
  rules.extra("proj_out.weight", "it equals the token embedding", {vocabulary, D}).never_written();

  const Rules encoder = rules.under("encoder.", "model.encoder.");
  encoder.keep("conv1.*", {D, mels, 3});
  encoder.keep("conv2.*", {D, D, 3});
  encoder.rename("positional_embedding", "embed_positions.weight", {audio_positions, D});
  encoder.rename("ln_post.*", "layer_norm.*", {D});

  const Rules decoder = rules.under("decoder.", "model.decoder.");
  decoder.rename("token_embedding.weight", "embed_tokens.weight", {vocabulary, D});
  decoder.rename("positional_embedding", "embed_positions.weight", {text_positions, D});
  decoder.rename("ln.*", "layer_norm.*", {D});

  // An index each, since the two depths may differ.
  const Rules encoder_block = encoder.under("blocks.{e}.", "layers.{e}.");
  const Rules decoder_block = decoder.under("blocks.{d}.", "layers.{d}.");
  for (const Rules& block : {encoder_block, decoder_block}) {
    add_attention(block, "attn", "self_attn");
    block.rename("mlp.0.*", "fc1.*", {4 * D, D});
    block.rename("mlp.2.*", "fc2.*", {D, 4 * D});
    block.rename("mlp_ln.*", "final_layer_norm.*", {D});
  }
  add_attention(decoder_block, "cross_attn", "encoder_attn");
  return rules;
}

}  // namespace whisper
