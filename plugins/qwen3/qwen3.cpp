// Qwen3: Llama with a norm on each head of Q and K.
#include "language_models/decoder.hpp"

namespace language_models {
namespace {

Rules qwen3_rules(const Job& /*job*/) {
  const Rules rules;
  const Rules block = add_ends(rules);
  add_norms(block);
  add_attention(block);
  add_head_norms(block);
  add_feed_forward(block);
  return rules;
}

Architecture qwen3() {
  return {.title = "Qwen3",
          .gguf = "qwen3",
          .model_type = "qwen3",
          .model_class = "Qwen3ForCausalLM",
          .has = {"model.layers.{n}.self_attn.q_norm.weight", "model.layers.{n}.input_layernorm.weight",
                  "model.layers.{n}.mlp.gate_proj.weight"},
          .lacks = {"model.layers.{n}.pre_feedforward_layernorm.weight", "model.layers.{n}.linear_attn.A_log",
                    "model.layers.{n}.mlp.gate.weight"},
          .rules = qwen3_rules,
          .keys = decoder_keys(),
          .defaults = R"({"hidden_size": 4096, "num_attention_heads": 32, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "rope_theta": 10000.0, "hidden_act": "silu", "sliding_window": 4096})",
          .fixed = R"({"hidden_act": "silu", "sliding_window": null, "attention_bias": false})",
          .harmless = {"use_sliding_window", "max_window_layers"},
          .adapted = decoder_adapted(),
          .tidy = tidy_qwens_window};
}

struct Qwen3 : LanguageFamily {
  Qwen3() : LanguageFamily({"qwen3", "1.0.0", "Qwen3, dense"}, {qwen3}) {}
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::Qwen3)
