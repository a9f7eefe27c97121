// DeepSeek-V3 and V2: attention through a compressed cache, and experts after some dense blocks.
#include <cmath>

#include "language_models/decoder.hpp"

namespace language_models {
namespace {

// A head's query and key have a plain part and a rotated one.
const Dim plain_size("plain_size"), rotated_size("rotated_size"), value_size("value_size");
const Dim query_rank("query_rank"), cache_rank("cache_rank"), shared_experts("shared_experts");

constexpr const char* dense_key = "first_k_dense_replace";
constexpr const char* multiplier_in_gguf = "rope.scaling.yarn_log_multiplier";
constexpr const char* compressed_norms = "the norms of the compressed queries and keys";

// The values of `expert_gating_func`.
constexpr int softmax = 1;
constexpr int sigmoid = 2;

bool is_v3(const Job& job) { return job.architecture.model_type == "deepseek_v3"; }

int64_t dense_blocks(const Job& job) {
  const Json stated =
      checked_one(member(job.config, dense_key), Type::whole, sentence(job.origin, " has ", dense_key));
  return std::min(stated.get<int64_t>(), job.count("num_hidden_layers"));
}

void add_latent_attention(const Rules& block) {
  const Rules attention = block.under("self_attn.", "attn_");
  const Dim queries = heads * (plain_size + rotated_size);
  const Rules compressed = attention.when("compressed_queries");
  compressed.rename("q_a_proj.weight", "q_a.weight", {query_rank, D});
  compressed.rename("q_a_layernorm.weight", "q_a_norm.weight", {query_rank});
  compressed.rename("q_b_proj.weight", "q_b.weight", {queries, query_rank});
  attention.unless("compressed_queries").rename("q_proj.weight", "q.weight", {queries, D});
  attention.rename("kv_a_layernorm.weight", "kv_a_norm.weight", {cache_rank});
  attention.rename("kv_a_proj_with_mqa.weight", "kv_a_mqa.weight", {cache_rank + rotated_size, D});
  // As older files have it. The hooks cut and join it.
  attention.rename("kv_b_proj.weight", "kv_b.weight", {heads * (plain_size + value_size), cache_rank});
  attention.rename("o_proj.weight", "output.weight", {D, heads * value_size});
  attention.drop("rotary_emb.inv_freq", "the model computes it from rope_theta").never_written();
}

// Dense blocks are numbered by {d}, and the others by {s}.
Rules deepseek_rules(const Job& job) {
  const Rules rules;
  const Rules block = add_ends(rules);
  add_norms(block);
  add_latent_attention(block);
  const int64_t dense = dense_blocks(job);
  if (dense > 0) add_feed_forward(rules.under("model.layers.{d}.", "blk.{d}."));
  if (dense == job.count("num_hidden_layers")) return rules;
  const Rules sparse =
      rules.under(sentence("model.layers.{s+", dense, "}."), sentence("blk.{s+", dense, "}."));
  const Dim shared_width = shared_experts * expert_width;
  add_experts(sparse, job.architecture.experts, expert_width);
  sparse.rename("mlp.shared_experts.gate_proj.weight", "ffn_gate_shexp.weight", {shared_width, D});
  sparse.rename("mlp.shared_experts.up_proj.weight", "ffn_up_shexp.weight", {shared_width, D});
  sparse.rename("mlp.shared_experts.down_proj.weight", "ffn_down_shexp.weight", {D, shared_width});
  if (is_v3(job)) sparse.rename("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", {E});
  return rules;
}

void tidy_deepseek(Job& job) {
  const auto has = [&](int64_t block, const char* name) {
    return job.tensors.contains(sentence("model.layers.", block, name));
  };
  int64_t blocks = 0;
  while (has(blocks, ".input_layernorm.weight") && !has(blocks, ".eh_proj.weight")) ++blocks;
  if (!job.has("num_hidden_layers")) job.config["num_hidden_layers"] = std::max<int64_t>(blocks, 1);
  const int64_t stated = job.count("num_hidden_layers");
  if (drop_blocks_from(job, "model.layers.", stated) && blocks > stated && job.input.target() == "gguf") {
    job.plan.warnings.push_back(
        sentence(job.words_for("num_hidden_layers"), ", but the tensors have ", blocks,
                 " ordinary blocks. The rest are dropped, as transformers drops them"));
  }
  int64_t dense = 0;
  while (has(dense, ".mlp.gate_proj.weight")) ++dense;
  if (!job.has(dense_key)) job.config[dense_key] = dense;
}

void settle_deepseek(Job& job) {
  const int64_t dense = job.model.count("d");
  if (dense != dense_blocks(job))
    refuse(job.words_for(dense_key), ", but the tensors have ", dense, " dense blocks");
  if (const int64_t end = dense + job.model.count("s"); end != job.model.count("n"))
    refuse("there are ", job.model.count("n"), " blocks, but the last 'mlp.gate.weight' is in block ",
           end - 1);
  if (job.model.size(rotated_size) % 2 != 0) refuse(job.words_for("qk_rope_head_dim"), ", which is odd");
  const Json rank = job.model.is("compressed_queries") ? Json(job.model.size(query_rank)) : Json();
  if (contradicts(member(job.config, "q_lora_rank"), rank.is_null() ? Json(0) : rank))
    refuse(job.words_for("q_lora_rank"), ", but the tensors give ", shown(rank));
  job.config["q_lora_rank"] = rank;
}

// llama.cpp rotates neighbouring rows together.
void interleave_rotated_rows(Job& job, const std::string& block) {
  const int64_t pairs = job.model.size(rotated_size) / 2;
  const std::string key = block + "kv_a_mqa.weight";
  job.tensors.set(key, regroup(job.tensors.require(key), 0, job.model.size(cache_rank), 2, pairs));
  const std::string name = block + (job.has("q_lora_rank") ? "q_b.weight" : "q.weight");
  const Tensor query = job.tensors.require(name);
  const Tensor by_head = reshape(query, {job.model.size(heads), -1, query.size(1)});
  job.tensors.set(name, reshape(regroup(by_head, 1, job.model.size(plain_size), 2, pairs), query.shape()));
}

// llama.cpp attends in the compressed space, as with one wide key head.
void put_attention(Job& job) {
  const int64_t plain = job.model.size(plain_size);
  const int64_t blocks = job.model.count("n");
  for (int64_t i = 0; i < blocks; ++i) {
    const std::string block = sentence("blk.", i, ".attn_");
    const Tensor both = reshape(job.tensors.require(block + "kv_b.weight"),
                                {job.model.size(heads), -1, job.model.size(cache_rank)});
    job.tensors.add(block + "k_b.weight", permute(slice(both, 1, 0, plain), {0, 2, 1}));
    job.tensors.add(block + "v_b.weight", slice(both, 1, plain, both.size(1)));
    job.tensors.drop(block + "kv_b.weight", "it is cut in two");
    if (is_v3(job) && !job.flag("rope_interleave")) interleave_rotated_rows(job, block);
  }
  job.put("attention.head_count_kv", Type::count, 1);
  job.put("attention.key_length", Type::count, job.model.size(cache_rank + rotated_size));
  job.put("attention.value_length", Type::count, job.model.size(cache_rank));
  job.put("attention.key_length_mla", Type::count, job.model.size(plain_size + rotated_size));
  job.put("attention.value_length_mla", Type::count, job.model.size(value_size));

  const bool is_lite = blocks == 26 || blocks == 27 || (blocks == 48 && job.model.size(V) == 128'256);
  if (is_lite && job.has("q_lora_rank"))
    refuse(job.words_for("q_lora_rank"), ", but llama.cpp reads none in a model of ", blocks, " blocks");
  if (!is_lite)
    job.put("attention.q_lora_rank", Type::whole, job.has("q_lora_rank") ? job.count("q_lora_rank") : 0);
}

void note_v2s_groups(Job& job) {
  job.plan.inexact.push_back(
      sentence(job.words_for("n_group"), " with topk_method \"group_limited_greedy\". ",
               "transformers ranks a group by its best expert, and llama.cpp by its best two"));
}

void put_routing(Job& job) {
  job.put("expert_gating_func", Type::count, is_v3(job) ? sigmoid : softmax);
  if (job.number("routed_scaling_factor") == 0)
    job.plan.inexact.push_back(job.words_for("routed_scaling_factor") + ", which llama.cpp takes for 1");
  if (!job.flag("norm_topk_prob")) job.omit("expert_weights_norm");
  const Json& method = member(job.config, "topk_method");
  if (!is_v3(job) && method != "greedy" && method != "group_limited_greedy")
    refuse(job.words_for("topk_method"), ", which DeepSeek-V2 does not have");

  // llama.cpp aborts where every group is used, which is the same as having one.
  const int64_t experts = job.count("n_routed_experts");
  const bool is_grouped = job.model.count("s") > 0 && (is_v3(job) || method != "greedy") &&
                          job.count("topk_group") < job.count("n_group");
  const int64_t groups = is_grouped ? job.count("n_group") : 1;
  const int64_t used = is_grouped ? job.count("topk_group") : 1;
  if (experts == 1 && !is_grouped) return;
  if (experts % groups != 0 || experts == groups ||
      used * (experts / groups) < job.count("num_experts_per_tok"))
    refuse(job.words_for("n_group"),
           ", but the groups must be equal, of two or more, and hold a token's experts");
  job.put("expert_group_count", Type::count, groups);
  job.put("expert_group_used_count", Type::count, used);
  if (is_grouped && !is_v3(job)) note_v2s_groups(job);
}

double scaling_number(const Job& job, const char* key) {
  const Json& value = member(member(job.config, "rope_scaling"), key);
  return value.is_number() ? value.get<double>() : 0;
}

// Whatever multiplies the sines and cosines, llama.cpp multiplies the whole of each query and key by once
// more. So it agrees with transformers only where that is 1, as in every release.
void check_amplitude(Job& job) {
  if (!job.has("rope_scaling") || member(job.config["rope_scaling"], "rope_type") == "default") return;
  const double factor = scaling_number(job, "factor");
  const double stated = scaling_number(job, "attention_factor");
  const double weight = scaling_number(job, "mscale_all_dim");
  const bool is_one = stated != 0 ? std::abs(stated - 1) < 1e-5
                                  : factor == 1 || (weight != 0 && weight == scaling_number(job, "mscale"));
  if (is_one && factor >= 1) return;
  job.plan.inexact.push_back(sentence(job.words_for("rope_scaling"),
                                      ", but llama.cpp and transformers agree only on ",
                                      "YaRN with a factor, and an mscale that equals mscale_all_dim"));
}

// The releases name their own copy of the code that transformers has.
void forget_the_usual_code(Job& job) {
  const Json& classes = member(job.config, "auto_map");
  const std::string stem = is_v3(job) ? "_deepseek.DeepseekV3" : "_deepseek.DeepseekV2";
  const auto is_usual = [&](const Json& each) {
    const std::string name = each.is_string() ? each.get<std::string>() : "";
    return name.ends_with(stem + "Config") || name.ends_with(stem + "Model") ||
           name.ends_with(stem + "ForCausalLM");
  };
  if (std::all_of(classes.begin(), classes.end(), is_usual)) job.config.erase("auto_map");
}

void deepseek_to_gguf(Job& job) {
  put_attention(job);
  put_routing(job);
  check_inner_epsilon(job, compressed_norms);
  check_amplitude(job);
  if (const double weight = scaling_number(job, "mscale_all_dim"); weight != 0) {
    job.put(multiplier_in_gguf, Type::real, 0.1 * weight);
    job.omit("rope.scaling.attn_factor");
  }
  forget_the_usual_code(job);
}

void take_attention(Job& job) {
  for (int64_t i = 0; job.tensors.contains(sentence("blk.", i, ".attn_k_b.weight")); ++i) {
    const std::string block = sentence("blk.", i, ".attn_");
    const Tensor keys = job.tensors.require(block + "k_b.weight");
    const Tensor values = job.tensors.require(block + "v_b.weight");
    if (keys.rank() != 3 || keys.size(0) != job.count("num_attention_heads"))
      refuse(quote(keys.name()), " has shape ", keys.shape(), ", but a matrix for each head was expected");
    const Tensor both = concat({cast(permute(keys, {0, 2, 1}), "F32"), cast(values, "F32")}, 1);
    // Some files have the whole as well, which llama.cpp then leaves unread.
    for (const char* part : {"k_b.weight", "v_b.weight", "kv_b.weight"})
      job.tensors.drop(block + part, "attn_k_b and attn_v_b are joined");
    job.tensors.add(block + "kv_b.weight", cast(reshape(both, {-1, keys.size(1)}),
                                                keys.dtype() == values.dtype() ? keys.dtype() : "F32"));
  }
  // The shapes tell these.
  for (const char* key :
       {"head_count_kv", "key_length", "value_length", "key_length_mla", "value_length_mla"})
    job.take(sentence("attention.", key), Type::count);
  job.config["q_lora_rank"] = job.take("attention.q_lora_rank", Type::whole);
  job.config["num_key_value_heads"] = job.count("num_attention_heads");
  if (is_v3(job)) job.config.update({{"rope_interleave", true}, {"num_nextn_predict_layers", 0}});
}

void take_routing(Job& job) {
  const Json stated = job.take("expert_gating_func", Type::whole);
  const Json gating = stated.is_null() || stated == 0 ? Json(softmax) : stated;
  if (gating != (is_v3(job) ? sigmoid : softmax)) {
    job.plan.inexact.push_back(sentence("llama.cpp takes expert_gating_func = ", shown(gating),
                                        " from this file, but ", job.architecture.title, " has ",
                                        is_v3(job) ? "2, a sigmoid" : "1, a softmax"));
  }
  if (job.number("routed_scaling_factor") == 0) job.config["routed_scaling_factor"] = 1.0;
  job.config["n_group"] = job.take("expert_group_count", Type::whole);
  job.config["topk_group"] = job.take("expert_group_used_count", Type::whole);
  if (!job.has("n_group")) job.assume("n_group", 1, "llama.cpp's own value without expert_group_count");
  if (job.config["n_group"] <= 1) job.config.update({{"n_group", 1}, {"topk_group", 1}});
  const bool is_grouped = job.count("topk_group") < job.count("n_group");
  if (is_v3(job)) return;
  job.config["topk_method"] = is_grouped ? "group_limited_greedy" : "greedy";
  if (is_grouped) note_v2s_groups(job);
  if (job.flag("norm_topk_prob"))
    job.plan.inexact.emplace_back(
        "the metadata has expert_weights_norm, which transformers' DeepSeek-V2 lacks");
}

void deepseek_from_gguf(Job& job) {
  take_attention(job);
  take_routing(job);
  check_inner_epsilon(job, compressed_norms);
  const Json multiplier = job.take(multiplier_in_gguf, Type::real);
  if (multiplier.is_number() && multiplier != 0 &&
      member(job.config["rope_scaling"], "rope_type") == "yarn") {
    const double weight = std::round(multiplier.get<double>() * 1e8) / 1e7;
    Json scaling = job.config["rope_scaling"];
    scaling.update({{"mscale", weight}, {"mscale_all_dim", weight}});
    job.assume("rope_scaling", scaling, "its mscale equals mscale_all_dim, as llama.cpp has it");
  }
  check_amplitude(job);
}

std::vector<Key> deepseek_keys() {
  // A model may lack either kind of block, so the configuration gives their sizes.
  std::vector<Key> keys = decoder_keys({
      {.gguf = "vocab_size", .size = "V"},
      {.config = "intermediate_size", .gguf = "feed_forward_length", .gives = "F"},
      {.config = "moe_intermediate_size", .gguf = "expert_feed_forward_length", .gives = "expert_width"},
      {.config = "n_routed_experts", .gguf = "expert_count", .gives = "E", .alias = "num_local_experts"},
      {.config = "n_shared_experts", .gguf = "expert_shared_count", .gives = "shared_experts"},
      {.config = "num_experts_per_tok", .gguf = "expert_used_count"},
      {.config = dense_key, .gguf = "leading_dense_block_count", .type = Type::whole, .if_absent = "0"},
      {.config = "routed_scaling_factor",
       .gguf = "expert_weights_scale",
       .type = Type::real,
       .if_absent = "1.0"},
      {.config = "norm_topk_prob", .gguf = "expert_weights_norm", .type = Type::flag, .if_absent = "false"},
      {.config = "kv_lora_rank", .gguf = "attention.kv_lora_rank", .size = "cache_rank"},
      {.config = "qk_rope_head_dim", .gguf = "rope.dimension_count", .size = "rotated_size"},
      {.config = "qk_nope_head_dim", .size = "plain_size"},
      {.config = "v_head_dim", .size = "value_size"},
      {.config = "head_dim", .size = "rotated_size"},
  });
  std::erase_if(keys, [](const Key& key) { return key.size == "key_heads" || key.size == "head_size"; });
  return keys;
}

bool has_v3s_router(const Input& input) {
  const Json& dense = input.metadata("deepseek2.leading_dense_block_count");
  return input.metadata("deepseek2.expert_gating_func") == sigmoid ||
         input.contains(sentence("blk.", dense.is_null() ? "0" : shown(dense), ".exp_probs_b.bias"));
}

Architecture deepseek_v3() {
  return {.title = "DeepSeek-V3",
          .gguf = "deepseek2",
          .model_type = "deepseek_v3",
          .model_class = "DeepseekV3ForCausalLM",
          .has = {"model.layers.{n}.self_attn.kv_a_proj_with_mqa.weight"},
          .lacks = {"model.layers.{n}.self_attn.indexer.wk.weight"},
          .claims_gguf = has_v3s_router,
          .experts = {"mlp"},
          .rules = deepseek_rules,
          .keys = deepseek_keys(),
          .defaults = R"({"num_attention_heads": 128, "max_position_embeddings": 4096,
            "rms_norm_eps": 1e-6, "hidden_size": 7168, "rope_theta": 10000.0, "hidden_act": "silu",
            "intermediate_size": 18432, "moe_intermediate_size": 2048, "n_routed_experts": 256,
            "n_shared_experts": 1, "num_experts_per_tok": 8, "first_k_dense_replace": 3,
            "routed_scaling_factor": 2.5, "norm_topk_prob": true, "n_group": 8, "topk_group": 4,
            "rope_interleave": true})",
          .fixed = R"({"hidden_act": "silu", "attention_bias": false, "moe_layer_freq": 1,
            "scoring_func": "sigmoid", "topk_method": "noaux_tc"})",
          .harmless = {"q_lora_rank", "qk_head_dim", "num_key_value_heads", "n_group", "topk_group",
                       "num_nextn_predict_layers", "num_mtp_layers", "ep_size", "pretraining_tp",
                       "aux_loss_alpha", "seq_aux", "output_router_logits"},
          .scalings = {"yarn"},
          .tidy = tidy_deepseek,
          .from_gguf = deepseek_from_gguf,
          .settle = settle_deepseek,
          .to_gguf = deepseek_to_gguf};
}

Architecture deepseek_v2() {
  Architecture older = deepseek_v3();
  older.title = "DeepSeek-V2";
  older.model_type = "deepseek_v2";
  older.model_class = "DeepseekV2ForCausalLM";
  older.has = {};
  older.claims_gguf = [](const Input& input) { return !has_v3s_router(input); };
  older.defaults = R"({"num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
      "hidden_size": 4096, "rope_theta": 10000.0, "hidden_act": "silu", "intermediate_size": 11008,
      "moe_intermediate_size": 1407, "n_routed_experts": 64, "n_shared_experts": 2,
      "first_k_dense_replace": 0, "routed_scaling_factor": 1.0, "norm_topk_prob": false,
      "topk_method": "greedy"})";
  // With norm_topk_prob, transformers, DeepSeek's own code and llama.cpp each compute something else.
  older.fixed = R"({"hidden_act": "silu", "attention_bias": false, "mlp_bias": false, "moe_layer_freq": 1,
      "scoring_func": "softmax", "norm_topk_prob": false, "rope_interleave": true})";
  return older;
}

struct DeepSeek : LanguageFamily {
  DeepSeek()
      : LanguageFamily({"deepseek2", "1.0.0", "DeepSeek-V3, R1 and V2", false}, {deepseek_v3, deepseek_v2}) {}
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::DeepSeek)
