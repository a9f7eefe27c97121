// Gemma 3: Gemma 2 with norms on Q and K, and a rotary embedding of their own for the blocks with a window.
#include "gemma2/gemma.hpp"
#include "language_models/decoder.hpp"

namespace language_models::gemma {
namespace {

constexpr const char* pattern = "sliding_window_pattern";
constexpr int64_t usual_period = 6;

Rules gemma3_rules(const Job& /*job*/) {
  const Rules rules;
  const Rules block = add_ends(rules);
  add_four_norms(block);
  add_attention(block);
  add_head_norms(block);
  add_feed_forward(block);
  return rules;
}

// transformers takes any `layer_types`, and both runtimes only a period.
int64_t period_for(Job& job, std::string_view runtime) {
  const int64_t stated = job.has(pattern) ? job.count(pattern) : usual_period;
  const std::vector<bool> windows = windows_of(job, stated);
  const int64_t first = std::find(windows.begin(), windows.end(), false) - windows.begin() + 1;
  for (const int64_t period : {stated, first}) {
    if (windows == periodic_windows(job, period)) return period;
  }
  job.plan.inexact.push_back(
      sentence(job.words_for("layer_types"), ", but in ", runtime, " each nth block alone has no window"));
  return stated;
}

void gemma3_to_gguf(Job& job) {
  respell_tanh_gelu(job, "hidden_activation", "gelu_pytorch_tanh");
  add_to_norms(job, 1);
  if (const int64_t period = period_for(job, "llama.cpp"); period == 1) {
    job.omit("attention.sliding_window");
  } else {
    job.put("attention.sliding_window", Type::count, job.count("sliding_window"));
    if (period != usual_period) job.put(pattern_in_gguf, Type::count, period);
  }
  if (cap_of(job, final_cap) == 0) return;
  job.put(final_cap, Type::real, job.number(final_cap));
  if (!job.input.contains(job.architecture.embedding) && !job.input.contains(job.architecture.head))
    job.plan.inexact.push_back(job.words_for(final_cap) +
                               ", which llama.cpp applies and transformers' multimodal class does not");
}

void gemma3_from_gguf(Job& job) {
  add_to_norms(job, -1);
  take_cap(job, final_cap, 0);
  const Json stated = job.take(
      pattern_in_gguf,
      job.input.metadata(sentence("gemma3.", pattern_in_gguf)).is_array() ? Type::flag : Type::count);
  if (!job.has("sliding_window")) {
    job.config[pattern] = 1;
    // transformers makes the mask of a window even if no block has one.
    job.config["sliding_window"] = job.count("max_position_embeddings");
  } else if (stated.is_null()) {
    job.assume(pattern, usual_period, "llama.cpp's own pattern");
  } else if (stated.is_array()) {
    job.config["layer_types"] = layer_types_of(stated.get<std::vector<bool>>());
  } else {
    job.config[pattern] = stated;
  }
}

void settle_gemma3(Job& job) {
  settle_attention_scale(job, 62);
  if (job.number("rope_local_base_freq") <= 0)
    refuse(job.words_for("rope_local_base_freq"), ", which is not above 0");
  if (job.input.source() == "gguf")
    job.config["layer_types"] = layer_types_of(windows_of(job, job.has(pattern) ? job.count(pattern) : 1));
}

void gemma3_to_mlx(Job& job) {
  respell_tanh_gelu(job, "hidden_activation", "gelu_pytorch_tanh");
  const int64_t period = period_for(job, "mlx-lm");
  if (period > job.model.count("n"))
    refuse("mlx-lm needs a block without a window, and by layer_types or ", pattern, " there is none");
  if (period > 1) job.count("sliding_window");  // which refuses null
  job.config[pattern] = period;
}

Architecture gemma3() {
  return {.title = "Gemma 3",
          .gguf = "gemma3",
          .model_type = "gemma3_text",
          .model_class = "Gemma3ForCausalLM",
          .outer_types = {"gemma3", "gemma3_text"},
          .has = {"model.layers.{n}.pre_feedforward_layernorm.weight",
                  "model.layers.{n}.self_attn.q_norm.weight"},
          .lacks = {"model.layers.{n}.layer_scalar", "model.embed_tokens_per_layer.weight"},
          .rules = gemma3_rules,
          .keys = decoder_keys(
              {{.config = "sliding_window", .gguf = "attention.sliding_window", .if_absent = "null"},
               {.config = "rope_local_base_freq",
                .gguf = "rope.freq_base_swa",
                .type = Type::real,
                .if_absent = "10000.0"}}),
          .defaults = R"({"hidden_size": 2304, "num_attention_heads": 8,
            "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
            "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0, "hidden_activation": "gelu_pytorch_tanh",
            "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
            "tie_word_embeddings": true})",
          .fixed = R"({"hidden_activation": "gelu_pytorch_tanh", "attention_bias": false,
            "attn_logit_softcapping": null, "use_bidirectional_attention": false})",
          .fixed_in_mlx = R"({"final_logit_softcapping": null})",
          .harmless = {"layer_types", "hidden_act", "cache_implementation"},
          .scalings = {"linear"},
          .adapted = decoder_adapted(),
          .from_gguf = gemma3_from_gguf,
          .settle = settle_gemma3,
          .to_gguf = gemma3_to_gguf,
          .to_mlx = gemma3_to_mlx};
}

struct Gemma3 : LanguageFamily {
  Gemma3() : LanguageFamily({"gemma3", "1.0.0", "Gemma 3, or its text part"}, {gemma3}) {}
};

}  // namespace
}  // namespace language_models::gemma

WEIGHTPORT_PLUGIN(language_models::gemma::Gemma3)
