// Qwen 1.5 to 2.5: Llama with biases on Q, K and V.
#include "language_models/decoder.hpp"

namespace language_models {
namespace {

Rules qwen2_rules(const Job& /*job*/) {
  const Rules rules;
  const Rules block = add_ends(rules);
  add_norms(block);
  add_attention(block);
  add_attention_biases(block);
  add_feed_forward(block);
  return rules;
}

Architecture qwen2() {
  return {.title = "Qwen2",
          .gguf = "qwen2",
          .model_type = "qwen2",
          .model_class = "Qwen2ForCausalLM",
          .has = {"model.layers.{n}.self_attn.q_proj.bias", "model.layers.{n}.mlp.gate_proj.weight"},
          .lacks = {"model.layers.{n}.self_attn.o_proj.bias", "model.layers.{n}.self_attn.q_norm.weight"},
          .rules = qwen2_rules,
          .keys = decoder_keys(),
          .defaults = R"({"hidden_size": 4096, "num_attention_heads": 32, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "rope_theta": 10000.0, "hidden_act": "silu", "sliding_window": 4096})",
          .fixed = R"({"hidden_act": "silu", "sliding_window": null, "use_mrope": false})",
          .harmless = {"use_sliding_window", "max_window_layers"},
          .adapted = decoder_adapted(),
          .tidy = tidy_qwens_window,
          .to_gguf = require_heads_of_the_width,
          .to_mlx = require_heads_of_the_width};
}

struct Qwen2 : LanguageFamily {
  Qwen2() : LanguageFamily({"qwen2", "1.0.0", "Qwen 1.5 to 2.5"}, {qwen2}) {}
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::Qwen2)
