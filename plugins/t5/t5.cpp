// T5, and its gated descendants: version 1.1 and Flan-T5.
#include "language_models/decoder.hpp"

namespace language_models {
namespace {

constexpr const char* tie = "tie_word_embeddings";
constexpr const char* scales = "scale_decoder_outputs";
constexpr const char* feed_forward = "feed_forward_proj";
constexpr const char* start_token = "decoder_start_token_id";

void add_t5_attention(const Rules& layer, const std::string& module) {
  layer.rename("layer_norm.weight", "norm.weight", {D});
  layer.rename(module + ".q.weight", "q.weight", {heads * head_size, D});
  layer.rename(module + ".k.weight", "k.weight", {heads * head_size, D});
  layer.rename(module + ".v.weight", "v.weight", {heads * head_size, D});
  layer.rename(module + ".o.weight", "o.weight", {D, heads * head_size});
}

void add_t5_feed_forward(const Rules& layer) {
  layer.rename("layer_norm.weight", "norm.weight", {D});
  layer.unless("gated").rename("DenseReluDense.wi.weight", "up.weight", {F, D});
  layer.when("gated").rename("DenseReluDense.wi_0.weight", "gate.weight", {F, D});
  layer.when("gated").rename("DenseReluDense.wi_1.weight", "up.weight", {F, D});
  layer.rename("DenseReluDense.wo.weight", "down.weight", {D, F});
}

Rules t5_rules(const Job& /*job*/) {
  const Dims bias{Dim("buckets"), heads};
  const Rules rules;
  rules.rename("shared.weight", "token_embd.weight", {V, D});
  rules.rename("lm_head.weight", "output.weight", {V, D}).optional();
  const Rules encoder = rules.under("encoder.", "enc.");
  const Rules decoder = rules.under("decoder.", "dec.");
  for (const Rules& stack : {encoder, decoder}) {
    stack.rename("final_layer_norm.weight", "output_norm.weight", {D});
    stack.rename("block.0.layer.0.SelfAttention.relative_attention_bias.weight", "blk.0.attn_rel_b.weight",
                 bias);
  }
  // The first releases have this one, which nothing uses.
  decoder
      .rename("block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
              "blk.0.cross_attn_rel_b.weight", bias)
      .optional();
  add_t5_attention(encoder.under("block.{n}.layer.0.", "blk.{n}.attn_"), "SelfAttention");
  add_t5_feed_forward(encoder.under("block.{n}.layer.1.", "blk.{n}.ffn_"));
  add_t5_attention(decoder.under("block.{m}.layer.0.", "blk.{m}.attn_"), "SelfAttention");
  add_t5_attention(decoder.under("block.{m}.layer.1.", "blk.{m}.cross_attn_"), "EncDecAttention");
  add_t5_feed_forward(decoder.under("block.{m}.layer.2.", "blk.{m}.ffn_"));
  return rules;
}

// transformers 4 scales the logits of a tied model. Version 5 has a key for that, and says that every model
// is tied. In GGUF, only a head of its own tells that they are not scaled.
void tidy_t5(Job& job) {
  if (job.input.under("decoder.block.").empty())
    refuse("it is T5's encoder alone (T5EncoderModel), and only a model with its decoder is converted");
  if (!job.has(scales)) return;
  const Tensor embedding = job.tensors.require("shared.weight");
  const std::optional<Tensor> head = job.tensors.find("lm_head.weight");
  if (!head && job.input.target() != "gguf") return;
  if (!head && !job.flag(scales)) job.tensors.add("lm_head.weight", embedding);
  job.config[tie] = job.flag(scales) && (!head || job.input.equal(*head, embedding));
}

std::string feed_forward_of(const Job& job) {
  return checked_one(member(job.config, feed_forward), Type::text,
                     sentence(job.origin, " has ", feed_forward));
}

void settle_t5(Job& job) {
  const bool is_gated = job.model.is("gated");
  if (job.input.source() == "gguf" && !job.has(feed_forward))
    job.assume(feed_forward, is_gated ? "gated-gelu" : "relu", "llama.cpp's own, for these tensors");
  const bool has_flag = job.has("is_gated_act");
  if (is_gated != (has_flag ? job.flag("is_gated_act") : feed_forward_of(job).starts_with("gated-"))) {
    refuse(job.words_for(has_flag ? "is_gated_act" : feed_forward), ", but the tensors have ",
           is_gated ? "a gate" : "no gate");
  }
}

void check_t5_activation(Job& job) {
  const char* key = "dense_act_fn";
  const std::string words = job.words_for(job.has(key) ? key : feed_forward);
  const std::string stated = feed_forward_of(job);
  if (!job.has(key))
    job.config[key] = stated == "gated-gelu" ? "gelu_new" : stated.substr(stated.find('-') + 1);
  respell_tanh_gelu(job, key, "gelu_new");
  if (job.config[key] != (job.model.is("gated") ? "gelu_new" : "relu"))
    job.plan.inexact.push_back(words + ", but llama.cpp takes gelu_new with a gate, and relu without");
}

void t5_to_gguf(Job& job) {
  check_t5_activation(job);
  job.omit("attention.head_count_kv");
  if (!job.has(start_token))
    job.config[start_token] = job.input.config_value("generation_config.json", start_token);
  if (!job.has(start_token))
    job.assume(start_token, job.has("pad_token_id") ? job.config["pad_token_id"] : Json(0),
               "T5 starts with its padding");
  if (job.model.count("m") > job.model.count("n"))
    job.plan.warnings.emplace_back(
        "llama.cpp's build 9222 cannot load a T5 whose decoder is deeper than its encoder");
  if (job.flag(tie)) {
    job.plan.warnings.emplace_back(
        "llama.cpp does not divide a tied T5's logits by the root of d_model. The likeliest token is the "
        "same, but sampling needs a temperature that is so much higher");
  } else if (job.flag(scales)) {
    job.plan.inexact.push_back(job.words_for(scales) + ", but llama.cpp never scales the logits");
  }
}

Architecture t5() {
  return {
      .title = "T5",
      .gguf = "t5",
      .model_type = "t5",
      .model_class = "T5ForConditionalGeneration",
      .has = {"encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"},
      .embedding = "shared.weight",
      .embedding_copies = {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"},
      .blocks = "encoder.block.",
      .rules = t5_rules,
      .keys = {{.config = "vocab_size", .size = "V"},
               {.config = "num_layers", .gguf = "block_count", .count = "n", .alias = "num_hidden_layers"},
               {.config = "num_decoder_layers", .gguf = "decoder_block_count", .count = "m"},
               {.config = "d_model", .gguf = "embedding_length", .size = "D", .alias = "hidden_size"},
               {.config = "d_ff", .gguf = "feed_forward_length", .size = "F"},
               {.config = "num_heads",
                .gguf = "attention.head_count",
                .size = "heads",
                .alias = "num_attention_heads"},
               {.gguf = "attention.head_count_kv", .size = "heads"},
               {.config = "d_kv", .gguf = "attention.key_length", .size = "head_size", .alias = "head_dim"},
               {.config = "d_kv", .gguf = "attention.value_length", .size = "head_size"},
               {.config = "relative_attention_num_buckets",
                .gguf = "attention.relative_buckets_count",
                .size = "buckets"},
               {.config = "n_positions", .gguf = "context_length"},
               {.config = "layer_norm_epsilon",
                .gguf = "attention.layer_norm_rms_epsilon",
                .type = Type::real},
               {.config = "layer_norm_epsilon", .gguf = "attention.layer_norm_epsilon", .type = Type::real},
               {.config = start_token, .gguf = start_token, .type = Type::whole, .if_absent = "null"}},
      .defaults = R"({"n_positions": 512, "layer_norm_epsilon": 1e-6, "feed_forward_proj": "relu",
            "relative_attention_max_distance": 128, "tie_word_embeddings": true})",
      .fixed = R"({"relative_attention_max_distance": 128})",
      .harmless = {scales, "dense_act_fn", "is_gated_act", "dropout_rate", "classifier_dropout",
                   "initializer_factor", "output_past"},
      .tidy = tidy_t5,
      .settle = settle_t5,
      .to_gguf = t5_to_gguf};
}

struct T5 : LanguageFamily {
  T5() : LanguageFamily({"t5", "1.0.0", "T5, its version 1.1 and Flan-T5", false}, {t5}) {}
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::T5)
