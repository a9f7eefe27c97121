// Qwen3's mixtures of experts.
#include "language_models/decoder.hpp"

namespace language_models {
namespace {

Rules qwen3moe_rules(const Job& job) {
  const Rules rules;
  const Rules block = add_ends(rules);
  add_norms(block);
  add_attention(block);
  add_head_norms(block);
  add_experts(block, job.architecture.experts, expert_width);
  return rules;
}

void tidy_qwen3moe(Job& job) {
  // Its window is in every block.
  if (!job.flag("use_sliding_window")) job.config["sliding_window"] = nullptr;
  const char* step = "decoder_sparse_step";
  const char* list = "mlp_only_layers";
  if (job.count(step) > 1 || !member(job.config, list).empty())
    refuse(job.words_for(job.count(step) > 1 ? step : list),
           ", but dense blocks among sparse ones are not converted");
  job.config[list] = Json::array();
}

Architecture qwen3moe() {
  return {
      .title = "Qwen3",
      .gguf = "qwen3moe",
      .model_type = "qwen3_moe",
      .model_class = "Qwen3MoeForCausalLM",
      .has = {"model.layers.{n}.self_attn.q_norm.weight", "model.layers.{n}.mlp.gate.weight"},
      .lacks = {"model.layers.{n}.mlp.shared_expert_gate.weight",
                "model.layers.{n}.mlp.gate.e_score_correction_bias"},
      .experts = {"mlp"},
      .rules = qwen3moe_rules,
      .keys = decoder_keys({
          // That of the dense blocks, of which there are none.
          {.config = "intermediate_size", .gguf = "feed_forward_length"},
          {.config = "moe_intermediate_size", .gguf = "expert_feed_forward_length", .size = "expert_width"},
          {.config = "num_experts", .gguf = "expert_count", .size = "E", .alias = "num_local_experts"},
          {.config = "num_experts_per_tok", .gguf = "expert_used_count"},
      }),
      .defaults = R"({"hidden_size": 2048, "num_attention_heads": 32, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "rope_theta": 10000.0, "hidden_act": "silu", "sliding_window": 4096,
            "intermediate_size": 6144, "num_experts_per_tok": 8, "norm_topk_prob": false,
            "decoder_sparse_step": 1, "mlp_only_layers": []})",
      .fixed = R"({"hidden_act": "silu", "sliding_window": null, "attention_bias": false,
            "decoder_sparse_step": 1, "mlp_only_layers": []})",
      .fixed_in_gguf = R"({"norm_topk_prob": true})",
      .harmless = {"use_sliding_window", "max_window_layers", "output_router_logits", "router_aux_loss_coef"},
      .mlx_scalings = {},
      .mlx_eight_bits = ".mlp.gate",
      .adapted = decoder_adapted(RowOrder::kept, false),
      .tidy = tidy_qwen3moe};
}

struct Qwen3Moe : LanguageFamily {
  Qwen3Moe() : LanguageFamily({"qwen3moe", "1.0.0", "Qwen3's mixtures of experts"}, {qwen3moe}) {}
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::Qwen3Moe)
