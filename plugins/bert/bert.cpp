// BERT's encoder, as a model for embeddings.
#include "bert/pooling.hpp"
#include "language_models/decoder.hpp"

namespace language_models {
namespace {

constexpr std::string_view bert_prefix = "bert.";

// What the model is for, unlike the heads of its pre-training.
const Names task_heads{"classifier.", "qa_outputs."};

Rules bert_rules(const Job& /*job*/) {
  const Rules rules;
  const Rules embeddings = rules.under("bert.embeddings.", "");
  embeddings.rename("word_embeddings.weight", "token_embd.weight", {V, D});
  embeddings.rename("position_embeddings.weight", "position_embd.weight", {Dim("positions"), D});
  embeddings.rename("token_type_embeddings.weight", "token_types.weight", {Dim("token_types"), D});
  embeddings.rename("LayerNorm.*", "token_embd_norm.*", {D});
  for (const char* buffer : {"position_ids", "token_type_ids"})
    embeddings.drop(buffer, "the model makes this buffer itself").never_written();

  const Rules block = rules.under("bert.encoder.layer.{n}.", "blk.{n}.");
  block.rename("attention.self.query.*", "attn_q.*", {D, D});
  block.rename("attention.self.key.*", "attn_k.*", {D, D});
  block.rename("attention.self.value.*", "attn_v.*", {D, D});
  block.rename("attention.output.dense.*", "attn_output.*", {D, D});
  block.rename("attention.output.LayerNorm.*", "attn_output_norm.*", {D});
  block.rename("intermediate.dense.*", "ffn_up.*", {F, D});
  block.rename("output.dense.*", "ffn_down.*", {D, F});
  block.rename("output.LayerNorm.*", "layer_output_norm.*", {D});
  return rules;
}

void tidy_bert(Job& job) {
  static const Names heads_of_training{"bert.pooler.dense.*", "cls.predictions.*", "cls.seq_relationship.*"};
  for (const auto& [name, tensor] : Tensors(job.tensors)) {
    const std::string module = name.substr(0, name.rfind('.') + 1);
    if (is_among(heads_of_training, name) || is_among(task_heads, module)) {
      job.tensors.drop(name, "llama.cpp runs the encoder alone");
    } else if (name.ends_with("LayerNorm.gamma") || name.ends_with("LayerNorm.beta")) {
      job.tensors.rename(name, module + (name.ends_with("gamma") ? "weight" : "bias"));
    }
  }
}

void bert_to_gguf(Job& job) {
  for (const std::string_view head : task_heads) {
    if (job.input.under(head).empty()) continue;
    job.plan.inexact.push_back(sentence(quote(job.input.under(head).front().name),
                                        " is a task's head, and llama.cpp would run the encoder alone"));
  }
  // llama.cpp approximates BERT's own GELU by that one.
  respell_tanh_gelu(job, "hidden_act", "gelu");
  job.put("attention.causal", Type::flag, false);
  job.plan.typed_metadata["tokenizer.ggml.token_type_count"] = {"u32", job.count("type_vocab_size")};
  put_pooling(job);
}

void bert_from_gguf(Job& job) {
  if (job.take("attention.causal", Type::flag) != false)
    job.plan.inexact.emplace_back("the metadata's attention.causal is not false, as it is in BERT");
  job.take("classifier.output_labels", Type::text);
  job.assume("hidden_act", "gelu", "as in BERT's releases; llama.cpp has one GELU");
  job.plan.notes.emplace_back("GGUF has no pooler, so load BertModel with add_pooling_layer=False");
}

void settle_bert(Job& job) {
  divide_width_among_heads(job);
  if (job.input.source() != "gguf") return;
  take_pooling(job);
  // Only a model with a head has the prefix.
  for (const auto& [name, tensor] : Tensors(job.tensors))
    job.tensors.rename(name, name.substr(bert_prefix.size()));
}

// `model_type` is among the defaults so that it is asked for: RoBERTa has the same names, and other
// positions.
Architecture bert() {
  return {
      .title = "BERT",
      .gguf = "bert",
      .model_type = "bert",
      .model_class = "BertModel",
      .has = {"bert.embeddings.token_type_embeddings.weight", "bert.embeddings.position_embeddings.weight",
              "bert.encoder.layer.{n}.attention.self.query.weight"},
      .embedding = "bert.embeddings.word_embeddings.weight",
      .head = "",
      .blocks = "bert.encoder.layer.",
      .optional_prefix = bert_prefix,
      .rules = bert_rules,
      .keys = {{.config = "vocab_size", .size = "V"},
               {.config = "type_vocab_size", .size = "token_types"},
               {.config = "num_hidden_layers", .gguf = "block_count", .count = "n"},
               {.config = "hidden_size", .gguf = "embedding_length", .size = "D"},
               {.config = "intermediate_size", .gguf = "feed_forward_length", .size = "F"},
               {.config = "max_position_embeddings", .gguf = "context_length", .size = "positions"},
               {.config = "num_attention_heads",
                .gguf = "attention.head_count",
                .gives = "heads",
                .alias = "heads"},
               {.config = "layer_norm_eps", .gguf = "attention.layer_norm_epsilon", .type = Type::real}},
      .defaults = R"({"model_type": "bert", "hidden_size": 768, "num_attention_heads": 12,
            "layer_norm_eps": 1e-12, "hidden_act": "gelu"})",
      .fixed = R"({"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": false,
            "is_causal": false})",
      .harmless = {"pooling_mode", "hidden_dropout_prob", "attention_probs_dropout_prob",
                   "classifier_dropout", "directionality", "pooler_*", "output_past"},
      .tidy = tidy_bert,
      .from_gguf = bert_from_gguf,
      .settle = settle_bert,
      .to_gguf = bert_to_gguf};
}

struct Bert : LanguageFamily {
  Bert() : LanguageFamily({"bert", "1.0.0", "BERT, for embeddings", false}, {bert}) {}

  // Its relatives have prefixes or blocks of their own. A near miss tells the user which this is.
  Match detect(const Input& input) const override {
    constexpr size_t most_prefixes = 8;
    const char* embedding = "embeddings.word_embeddings.weight";
    Match match = LanguageFamily::detect(input);
    if (match.score > 0) return match;
    std::vector<std::string> prefixes = input.modules("", most_prefixes);
    prefixes.emplace_back();
    for (const std::string& prefix : prefixes) {
      const Json type =
          input.contains(prefix + embedding) ? input.config_value("config.json", "model_type") : Json();
      if (!contradicts(type, "bert")) continue;
      Fingerprint marks(input, "transformers", prefix);
      marks.has(embedding);
      marks.against(sentence("config.json has model_type ", shown(type), ", not bert"));
      return marks.match();
    }
    return match;
  }
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::Bert)
