// Llama as llama.cpp and mlx-lm know it, and the way there from Meta's files.
#pragma once

#include "language_models/decoder.hpp"
#include "llama/config.hpp"

namespace llama {

inline Rules gguf_rules(const language_models::Job& /*job*/) {
  using language_models::RowOrder;
  const Rules rules;
  const Rules block = language_models::add_ends(rules);
  language_models::add_norms(block);
  language_models::add_attention(block, RowOrder::metas);
  language_models::add_feed_forward(block);

  const Rules attention = block.when("attention_bias");
  language_models::add_attention_biases(attention, RowOrder::metas);
  attention.rename("self_attn.o_proj.bias", "attn_output.bias", {D});
  const Rules feed_forward = block.when("mlp_bias");
  feed_forward.rename("mlp.gate_proj.bias", "ffn_gate.bias", {F});
  feed_forward.rename("mlp.up_proj.bias", "ffn_up.bias", {F});
  feed_forward.rename("mlp.down_proj.bias", "ffn_down.bias", {D});
  return rules;
}

// It has no marks, since the family has its own for an input without a config.json.
inline language_models::Architecture architecture() {
  using language_models::Type;
  return {.title = "Llama",
          .gguf = "llama",
          .model_type = "llama",
          .model_class = "LlamaForCausalLM",
          .claims_gguf = [](const Input& input) { return !input.contains("blk.0.ffn_gate_inp.weight"); },
          .rules = gguf_rules,
          .keys = language_models::decoder_keys({
              {.config = "vocab_size", .gguf = "vocab_size", .size = "V"},
              {.gguf = "rope.dimension_count", .size = "head_size"},
              {.config = "attention_bias", .type = Type::flag, .variant = "attention_bias"},
              {.config = "mlp_bias", .type = Type::flag, .variant = "mlp_bias"},
          }),
          .defaults = R"({"hidden_size": 4096, "num_attention_heads": 32, "max_position_embeddings": 2048,
            "rms_norm_eps": 1e-6, "rope_theta": 10000.0, "hidden_act": "silu", "attention_bias": false,
            "mlp_bias": false})",
          .fixed = R"({"hidden_act": "silu"})",
          .harmless = {"pretraining_tp", "is_llama_config"},
          .scalings = {"linear", "yarn", "llama3", "longrope"},
          .adapted = language_models::decoder_adapted(language_models::RowOrder::metas),
          .from_gguf =
              [](language_models::Job& job) {
                job.plan.notes.emplace_back(
                    "GGUF does not tell Mistral from Llama, so either returns as a Llama");
              }};
}

// params.json has no key for it. It changes no result, and the other keys tell the releases apart.
inline void assume_context_length(language_models::Job& job) {
  const Json& own = member(job.input.config("params.json"), "max_seq_len");
  const int64_t released = job.has("rope_scaling")                         ? 131'072
                           : job.count("vocab_size") == llama3_vocabulary  ? 8192
                           : member(job.config, "rope_theta") == 1'000'000 ? 16'384
                           : member(job.config, "rms_norm_eps") == 1e-6    ? 2048
                                                                           : 4096;
  job.assume("max_position_embeddings", own.is_null() ? Json(released) : own,
             own.is_null() ? "as in Meta's releases with these settings" : "params.json's max_seq_len");
}

// `plan` has transformers' names.
inline Plan finish_for_a_runtime(const Input& input, const Model& model, bool is_tied, Plan plan) {
  const ConfigTable both = config_table(input, model);
  ConfigTable table = both;
  table.columns.push_back({.layout = input.target()});
  for (ConfigRow& row : table.rows) row.keys.emplace_back(row.keys.back());
  plan.config = configure(table, input, model);
  for (const Need& need : plan.config->needs()) {
    const bool can_wait = need.setting == "eos_token_id" || need.setting == "max_position_embeddings";
    if (!can_wait && need.setting != "heads") plan.needs.push_back(need);
  }
  const bool is_asked = is_llama32(model, is_tied);
  const Json scaling = find_scaling(input, both, is_asked ? Json() : llama3_scaling(8.0), plan);
  if (scaling.is_null()) plan.needs.push_back({"rope_scaling", scaling_question(is_asked)});
  if (!plan.needs.empty()) return plan;

  const language_models::Architecture llama = architecture();
  language_models::Job job{input, llama, std::move(plan.tensors), plan.config->values(), "params.json"};
  job.plan = std::move(plan);
  if (is_tied) job.tensors.drop("lm_head.weight", "it equals the token embedding");
  job.config["tie_word_embeddings"] = is_tied;
  job.config["rope_scaling"] = scaling == unscaled() ? Json() : scaling;
  if (!job.has("max_position_embeddings")) assume_context_length(job);
  return language_models::convert_tensors(std::move(job));
}

}  // namespace llama
