// Gemma 4, dense. Blocks with a window and without have heads of different sizes, the last blocks may use the
// K and V of earlier ones, and each block may have an embedding of its own.
#include "gemma2/gemma.hpp"
#include "language_models/decoder.hpp"

namespace language_models::gemma {
namespace {

constexpr const char* shared_blocks = "num_kv_shared_layers";
constexpr const char* global_key_heads = "num_global_key_value_heads";
constexpr const char* rotated_part = "partial_rotary_factor";
constexpr const char* divisors_name = "rope_freqs.weight";

// A frequency that is divided by this rotates nothing.
constexpr float unrotated = 1e30F;

Rules gemma4_rules(const Job& /*job*/) {
  const Dim head("head_size{n}"), keys("key_heads{n}"), inner("F{n}"), own("own_width"), all_own("all_own");
  const Rules rules;
  const Rules block = add_ends(rules);
  add_four_norms(block);
  block.rename("layer_scalar", "layer_output_scale.weight", {1});
  block.rename("self_attn.q_norm.weight", "attn_q_norm.weight", {head});
  block.rename("self_attn.k_norm.weight", "attn_k_norm.weight", {head}).optional();
  block.rename("self_attn.q_proj.weight", "attn_q.weight", {heads * head, D});
  block.rename("self_attn.k_proj.weight", "attn_k.weight", {keys * head, D}).optional();
  block.rename("self_attn.v_proj.weight", "attn_v.weight", {keys * head, D}).optional();
  block.rename("self_attn.o_proj.weight", "attn_output.weight", {D, heads * head});
  block.rename("mlp.gate_proj.weight", "ffn_gate.weight", {inner, D});
  block.rename("mlp.up_proj.weight", "ffn_up.weight", {inner, D});
  block.rename("mlp.down_proj.weight", "ffn_down.weight", {D, inner});

  const Rules embeddings = rules.when("per_layer");
  embeddings.rename("model.embed_tokens_per_layer.weight", "per_layer_token_embd.weight", {V, all_own});
  embeddings.rename("model.per_layer_model_projection.weight", "per_layer_model_proj.weight", {all_own, D});
  embeddings.rename("model.per_layer_projection_norm.weight", "per_layer_proj_norm.weight", {own});
  const Rules embedding = block.when("per_layer");
  embedding.rename("per_layer_input_gate.weight", "inp_gate.weight", {own, D});
  embedding.rename("per_layer_projection.weight", "proj.weight", {D, own});
  embedding.rename("post_per_layer_input_norm.weight", "post_norm.weight", {D});
  return rules;
}

void refuse_mixture(Job& job) {
  if (job.flag("enable_moe_block") || job.tensors.contains("blk.0.ffn_gate_inp.weight") ||
      job.tensors.contains("model.layers.0.router.proj.weight"))
    refuse("it is Gemma 4's mixture of experts (enable_moe_block), and only the dense models are converted");
}

std::vector<bool> gemma4_windows(const Job& job) {
  std::vector<bool> windows = windows_of(job, 6);
  if (job.input.source() == "gguf" && windows.back())
    refuse("the metadata's ", pattern_in_gguf,
           " gives the last block a window, which transformers takes away");
  windows.back() = false;
  return windows;
}

// The number of blocks that compute K and V.
size_t own_blocks(const Job& job) {
  const Json shared = checked_one(member(job.config, shared_blocks), Type::whole,
                                  sentence(job.origin, " has ", shared_blocks));
  if (shared >= job.model.count("n"))
    refuse(job.words_for(shared_blocks), ", but there are ", job.model.count("n"), " blocks");
  return static_cast<size_t>(job.model.count("n") - shared.get<int64_t>());
}

// Sets a key of the configuration to what a tensor tells, unless it has another value.
void agree(Job& job, const char* key, const Json& told, const std::string& name) {
  if (contradicts(member(job.config, key), told))
    refuse("it has ", key, " = ", shown(job.config[key]), ", but ", quote(name), " gives ", shown(told));
  job.config[key] = told;
}

void settle_block(Job& job, size_t block, bool has_window, bool is_shared) {
  const auto name = [&](const char* module) {
    return sentence("model.layers.", block, ".", module, ".weight");
  };
  const auto rows = [&](const char* module) { return job.tensors.require(name(module)).size(0); };
  const int64_t head = rows("self_attn.q_norm");
  agree(job, has_window ? "head_dim" : "global_head_dim", head, name("self_attn.q_norm"));
  if (is_shared) {
    const int64_t usual = job.count("intermediate_size");
    agree(job, "use_double_wide_mlp", rows("mlp.up_proj") != usual, name("mlp.up_proj"));
    if (rows("mlp.up_proj") == usual || rows("mlp.up_proj") == 2 * usual) return;
  }
  agree(job, "intermediate_size", rows("mlp.up_proj"), name("mlp.up_proj"));
  job.tensors.require(name("self_attn.k_norm"));
  agree(job, has_window ? "num_key_value_heads" : global_key_heads, rows("self_attn.k_proj") / head,
        name("self_attn.k_proj"));
  if (has_window) {
    job.tensors.require(name("self_attn.v_proj"));
  } else {
    agree(job, "attention_k_eq_v", !job.tensors.contains(name("self_attn.v_proj")), name("self_attn.v_proj"));
  }
}

// transformers 5 saves the sizes of the blocks without a window there, and can read any other key from it.
void check_per_layer_config(const Job& job, const std::vector<bool>& windows) {
  const Json& blocks = member(job.config, "per_layer_config");
  const Json sizes{{"head_dim", member(job.config, "global_head_dim")},
                   {"num_key_value_heads", member(job.config, global_key_heads)}};
  for (const auto& [index, own] : blocks.items()) {
    const size_t block = std::strtoul(index.c_str(), nullptr, 10);
    for (const auto& [key, value] : own.items()) {
      const bool is_global = block < windows.size() && !windows[block] && sizes.contains(key);
      if (value != member(is_global ? sizes : job.config, key)) {
        refuse(job.origin, " has ", shown(key), " = ", shown(value), " in per_layer_config for block ",
               shown(index),
               ", but only the heads may differ, by the kind of block and as the tensors have them");
      }
    }
  }
}

// Gives the part of a head that the blocks without a window rotate.
double part_rotated(const Job& job) {
  const Json& scaling = member(job.config, "rope_scaling");
  if (member(scaling, "rope_type") != "proportional") return 1;
  const Json part = job.config.value(rotated_part, scaling.value(rotated_part, Json(1)));
  if (!part.is_number() || part < 0 || part > 1)
    refuse(job.origin, " has ", rotated_part, " = ", shown(part), ", but 0 to 1 was expected");
  return part.get<double>();
}

// The class reads no other spelling.
void write_rope_parameters(Job& job) {
  Json global = job.has("rope_scaling") ? job.config["rope_scaling"] : Json{{"rope_type", "default"}};
  Json local =
      job.has("rope_local_scaling") ? job.config["rope_local_scaling"] : Json{{"rope_type", "default"}};
  if (!global.is_object() || !local.is_object())
    refuse(job.origin, " has a rotary scaling that is no object");
  if (job.has(rotated_part)) global[rotated_part] = job.number(rotated_part);
  global["rope_theta"] = job.number("rope_theta");
  local["rope_theta"] = job.number("rope_local_base_freq");
  job.config["rope_parameters"] = {{"full_attention", global}, {"sliding_attention", local}};
  for (const char* key :
       {"rope_scaling", "rope_local_scaling", "rope_theta", "rope_local_base_freq", rotated_part})
    job.config.erase(key);
}

// The entries that may have a value for each block.
std::vector<std::pair<const char*, Json>> sizes_by_block(const Job& job) {
  const std::vector<bool> windows = gemma4_windows(job);
  const size_t own = own_blocks(job);
  Json widths = Json::array();
  Json key_counts = Json::array();
  for (size_t i = 0; i < windows.size(); ++i) {
    widths.push_back(job.count("intermediate_size") * (i >= own && job.flag("use_double_wide_mlp") ? 2 : 1));
    key_counts.push_back(job.count(windows[i] ? "num_key_value_heads" : global_key_heads));
  }
  return {{"feed_forward_length", widths}, {"attention.head_count_kv", key_counts}};
}

// llama.cpp takes K and V from the last two blocks that have them, whatever their kinds.
void check_sharing(Job& job) {
  const std::vector<bool> windows = gemma4_windows(job);
  const size_t own = own_blocks(job);
  if (own < 2) refuse(job.words_for(shared_blocks), ", but llama.cpp needs two blocks with K and V");
  if (own < windows.size() && (windows[own - 1] || !windows[own - 2])) {
    refuse(job.words_for(shared_blocks),
           ", but llama.cpp shares K and V only after a block with a window and ",
           "then one without, which layer_types does not have there");
  }
}

void settle_gemma4(Job& job) {
  const std::vector<bool> windows = gemma4_windows(job);
  const size_t own = own_blocks(job);
  const bool is_from_gguf = job.input.source() == "gguf";
  if (!job.flag("attention_k_eq_v")) job.config.erase(global_key_heads);
  for (size_t i = 0; i < windows.size(); ++i) settle_block(job, i, windows[i], i >= own);
  if (!job.has("head_dim")) job.config["head_dim"] = job.count("global_head_dim");
  if (!job.has("num_key_value_heads")) job.config["num_key_value_heads"] = job.count(global_key_heads);
  check_per_layer_config(job, windows);
  job.config["layer_types"] = layer_types_of(windows);

  const char* embedding = "model.embed_tokens_per_layer.weight";
  const int64_t width = job.model.is("per_layer") ? job.model.size(Dim("own_width")) : 0;
  agree(job, "hidden_size_per_layer_input", width, embedding);
  if (width > 0 && job.tensors.require(embedding).size(1) != width * std::ssize(windows))
    refuse(quote(embedding), " does not have ", width, " columns for each block");
  if (width > 0) agree(job, "vocab_size_per_layer_input", job.count("vocab_size"), embedding);
  if (job.number("rope_local_base_freq") <= 0)
    refuse(job.words_for("rope_local_base_freq"), ", which is not above 0");

  if (is_from_gguf) {
    check_sharing(job);
    for (const auto& [key, sizes] : sizes_by_block(job)) {
      const Json stated = job.take(key, Type::count);
      if (sizes != (stated.is_array() ? stated : Json(sizes.size(), stated)))
        refuse("the metadata has ", key, " = ", shown(stated), ", but the tensors give ", shown(sizes));
    }
    // The class reads its other key only where K is V.
    if (!job.flag("attention_k_eq_v") && job.config[global_key_heads] != job.config["num_key_value_heads"]) {
      for (size_t i = 0; i < windows.size(); ++i) {
        if (windows[i]) continue;
        job.config["per_layer_config"][sentence(i)] = {{"head_dim", job.count("global_head_dim")},
                                                       {"num_key_value_heads", job.count(global_key_heads)}};
      }
    }
  }
  if (job.input.target() == "transformers") write_rope_parameters(job);
}

// llama.cpp rotates whole heads here, and divides each pair's frequency by a value of a tensor.
void add_divisors(Job& job) {
  constexpr int64_t largest_head = 65'536;
  const int64_t size = job.count("global_head_dim");
  if (size > largest_head || size % 2 != 0) refuse("a head of ", size, " cannot be rotated");
  const auto pairs = static_cast<size_t>(part_rotated(job) * static_cast<double>(size) / 2);
  Json& scaling = job.config["rope_scaling"];
  Json factor = 1;
  if (member(scaling, "rope_type") == "proportional") {
    factor =
        checked_one(scaling.value("factor", factor), Type::real, job.origin + " has rope_parameters.factor");
    if (factor <= 0)
      refuse(job.origin, " has rope_parameters.factor = ", shown(factor), ", which is not above 0");
    scaling["rope_type"] = "default";
    for (const char* key : {"factor", rotated_part}) scaling.erase(key);
  }
  std::vector<float> divisors(pairs, factor.get<float>());
  divisors.resize(static_cast<size_t>(size / 2), unrotated);
  job.tensors.add(divisors_name, literal(divisors, {size / 2}));
}

void take_divisors(Job& job) {
  const std::vector<double> divisors = take_rope_values(job, divisors_name);
  const auto rest = std::ranges::find_if(divisors, [](double each) { return each >= unrotated / 2; });
  const int64_t pairs = rest - divisors.begin();
  if (job.has("rope_scaling") || 2 * std::ssize(divisors) != job.count("global_head_dim") ||
      std::count(divisors.begin(), rest, divisors.front()) != pairs ||
      std::any_of(rest, divisors.end(), [](double each) { return each < unrotated / 2; }))
    refuse(quote(divisors_name), " and the metadata do not describe transformers' proportional rotation");
  job.config["rope_scaling"] = {{"rope_type", "proportional"}};
  job.config[rotated_part] = part_of_head(2 * pairs, job.count("global_head_dim"));
  if (pairs > 0 && divisors.front() != 1) job.config["rope_scaling"]["factor"] = divisors.front();
}

void gemma4_to_gguf(Job& job) {
  respell_tanh_gelu(job, "hidden_activation", "gelu_pytorch_tanh");
  if (member(job.config, "use_bidirectional_attention") == "vision")
    job.config.erase("use_bidirectional_attention");
  check_sharing(job);
  add_divisors(job);
  job.put(pattern_in_gguf, Type::flag, gemma4_windows(job));
  // Without the key, llama.cpp caps at 30.
  job.put(final_cap, Type::real, cap_of(job, final_cap));
  for (const auto& [key, sizes] : sizes_by_block(job)) {
    const bool is_one = sizes == Json(sizes.size(), sizes.front());
    job.put(key, is_one ? Type::count : Type::integer, is_one ? sizes.front() : sizes);
  }
}

void gemma4_from_gguf(Job& job) {
  refuse_mixture(job);
  take_cap(job, final_cap, 30);
  take_divisors(job);
  const Json windows = job.take(pattern_in_gguf, Type::flag);
  if (!windows.is_array()) refuse("the metadata has no list in ", pattern_in_gguf);
  job.config["layer_types"] = layer_types_of(windows.get<std::vector<bool>>());
}

// `settle_gemma4` finds the sizes of the rows that may be absent.
std::vector<Key> gemma4_keys() {
  std::vector<Key> keys = decoder_keys(
      {{.config = "sliding_window", .gguf = "attention.sliding_window"},
       {.config = "rope_local_base_freq",
        .gguf = "rope.freq_base_swa",
        .type = Type::real,
        .if_absent = "10000.0"},
       {.config = shared_blocks, .gguf = "attention.shared_kv_layers", .type = Type::whole, .if_absent = "0"},
       {.config = "hidden_size_per_layer_input",
        .gguf = "embedding_length_per_layer_input",
        .type = Type::whole,
        .if_absent = "null"},
       {.config = "global_head_dim", .gguf = "attention.key_length", .if_absent = "null"},
       {.config = "global_head_dim", .gguf = "attention.value_length", .if_absent = "null"},
       {.config = "global_head_dim", .gguf = "rope.dimension_count", .if_absent = "null"},
       {.config = "head_dim", .gguf = "attention.key_length_swa", .if_absent = "null"},
       {.config = "head_dim", .gguf = "attention.value_length_swa", .if_absent = "null"},
       {.config = "head_dim", .gguf = "rope.dimension_count_swa", .if_absent = "null"}});
  std::erase_if(keys, [](const Key& key) { return key.size == "F" || key.size == "key_heads"; });
  return keys;
}

Architecture gemma4() {
  return {.title = "Gemma 4",
          .gguf = "gemma4",
          .model_type = "gemma4_text",
          .model_class = "Gemma4ForCausalLM",
          .outer_types = {"gemma4", "gemma4_text"},
          .has = {"model.layers.{n}.layer_scalar", "model.layers.{n}.pre_feedforward_layernorm.weight"},
          .rules = gemma4_rules,
          .keys = gemma4_keys(),
          .defaults = R"({"hidden_size": 2304, "num_attention_heads": 8,
            "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
            "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
            "rope_scaling": {"rope_type": "proportional", "partial_rotary_factor": 0.25},
            "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 512, "layer_types": null,
            "final_logit_softcapping": null, "attention_k_eq_v": false, "num_kv_shared_layers": 0,
            "tie_word_embeddings": true})",
          .fixed = R"({"hidden_activation": "gelu_pytorch_tanh", "attention_bias": false,
            "use_bidirectional_attention": null})",
          .harmless = {"layer_types", rotated_part, "intermediate_size", "num_key_value_heads",
                       global_key_heads, "use_double_wide_mlp", "per_layer_config",
                       "vocab_size_per_layer_input", "enable_moe_block", "num_experts", "top_k_experts",
                       "moe_intermediate_size", "expert_intermediate_size"},
          .scalings = {},
          .adapted = decoder_adapted(),
          .tidy = refuse_mixture,
          .from_gguf = gemma4_from_gguf,
          .settle = settle_gemma4,
          .to_gguf = gemma4_to_gguf};
}

struct Gemma4 : LanguageFamily {
  Gemma4()
      : LanguageFamily({"gemma4", "1.0.0", "Gemma 4's dense models, or their text part", false}, {gemma4}) {}
};

}  // namespace
}  // namespace language_models::gemma

WEIGHTPORT_PLUGIN(language_models::gemma::Gemma4)
