// GPT-2, whose matrices transformers stores with the inputs first.
#include "language_models/decoder.hpp"

namespace language_models {
namespace {

Rules gpt2_rules(const Job& /*job*/) {
  const Rules rules;
  rules.rename("transformer.wte.weight", "token_embd.weight", {V, D});
  rules.rename("transformer.wpe.weight", "position_embd.weight", {Dim("positions"), D});
  rules.rename("transformer.ln_f.*", "output_norm.*", {D});
  rules.rename("lm_head.weight", "output.weight", {V, D}).optional();

  const Rules block = rules.under("transformer.h.{n}.", "blk.{n}.");
  const auto linear = [&](const char* module, const char* name, const Dim& inputs, const Dim& outputs) {
    block.rename(sentence(module, ".weight"), sentence(name, ".weight"), {inputs, outputs}).transpose();
    block.rename(sentence(module, ".bias"), sentence(name, ".bias"), {outputs});
  };
  block.rename("ln_1.*", "attn_norm.*", {D});
  linear("attn.c_attn", "attn_qkv", D, 3 * D);
  linear("attn.c_proj", "attn_output", D, D);
  block.rename("ln_2.*", "ffn_norm.*", {D});
  linear("mlp.c_fc", "ffn_up", D, F);
  linear("mlp.c_proj", "ffn_down", F, D);
  for (const char* mask : {"attn.bias", "attn.masked_bias"})
    block.drop(mask, "the model makes its causal mask itself").never_written();
  return rules;
}

Architecture gpt2() {
  return {
      .title = "GPT-2",
      .gguf = "gpt2",
      .model_type = "gpt2",
      .model_class = "GPT2LMHeadModel",
      .has = {"transformer.wpe.weight", "transformer.h.{n}.attn.c_attn.weight"},
      .embedding = "transformer.wte.weight",
      .blocks = "transformer.h.",
      .optional_prefix = "transformer.",
      .rules = gpt2_rules,
      .keys = {{.config = "vocab_size", .size = "V"},
               {.config = "n_layer", .gguf = "block_count", .count = "n", .alias = "num_hidden_layers"},
               {.config = "n_embd", .gguf = "embedding_length", .size = "D", .alias = "hidden_size"},
               {.config = "n_inner", .gguf = "feed_forward_length", .size = "F"},
               {.config = "n_positions",
                .gguf = "context_length",
                .size = "positions",
                .alias = "max_position_embeddings"},
               {.config = "n_head",
                .gguf = "attention.head_count",
                .gives = "heads",
                .alias = "num_attention_heads"},
               {.config = "layer_norm_epsilon", .gguf = "attention.layer_norm_epsilon", .type = Type::real}},
      .defaults = R"({"n_embd": 768, "n_head": 12, "layer_norm_epsilon": 1e-5,
            "activation_function": "gelu_new",
            "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false, "tie_word_embeddings": true})",
      .fixed = R"({"activation_function": "gelu_new", "scale_attn_weights": true,
            "scale_attn_by_inverse_layer_idx": false})",
      .harmless = {"n_ctx", "resid_pdrop", "embd_pdrop", "attn_pdrop", "summary_*", "reorder_and_upcast_attn",
                   "output_past", "n_special", "predict_special_tokens"},
      .settle = divide_width_among_heads,
      .to_gguf = [](Job& job) { respell_tanh_gelu(job, "activation_function", "gelu_new"); }};
}

struct Gpt2 : LanguageFamily {
  Gpt2() : LanguageFamily({"gpt2", "1.0.0", "GPT-2", false}, {gpt2}) {}

  // nanoGPT and StarCoder have these names, with the outputs first.
  Match detect(const Input& input) const override {
    for (const char* name : {"transformer.h.0.attn.c_attn.weight", "h.0.attn.c_attn.weight"}) {
      const std::optional<Tensor> matrix = input.find(name);
      if (matrix && matrix->rank() == 2 && matrix->size(0) > matrix->size(1)) return {};
    }
    return LanguageFamily::detect(input);
  }
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::Gpt2)
