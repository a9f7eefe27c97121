// OpenAI's gpt-oss, with its experts in MXFP4 or unpacked.
#include "language_models/decoder.hpp"

namespace language_models {
namespace {

constexpr const char* truncate_in_gguf = "rope.scaling.yarn_truncate";

// The hooks cut `ffn_gate_up_exps` in two, and pack the blocks with their scales.
void add_fused_experts(const Rules& block) {
  const Rules experts = block.under("mlp.experts.", "ffn_");
  experts.rename("gate_up_proj_bias", "gate_up_exps.bias", {E, 2 * F});
  experts.rename("down_proj_bias", "down_exps.bias", {E, D});
  const Rules plain = experts.unless("mxfp4");
  plain.rename("gate_up_proj", "gate_up_exps.weight", {E, D, 2 * F}).permute({0, 2, 1});
  plain.rename("down_proj", "down_exps.weight", {E, F, D}).permute({0, 2, 1});
  const Rules packed = experts.when("mxfp4");
  packed.rename("gate_up_proj_blocks", "gate_up_exps.blocks", {E, 2 * F, D / 32, 16});
  packed.rename("gate_up_proj_scales", "gate_up_exps.scales", {E, 2 * F, D / 32});
  packed.rename("down_proj_blocks", "down_exps.blocks", {E, D, F / 32, 16});
  packed.rename("down_proj_scales", "down_exps.scales", {E, D, F / 32});
}

Rules gpt_oss_rules(const Job& /*job*/) {
  const Rules rules;
  const Rules block = add_ends(rules);
  block.rename("input_layernorm.weight", "attn_norm.weight", {D});
  block.rename("post_attention_layernorm.weight", "post_attention_norm.weight", {D});
  block.rename("self_attn.sinks", "attn_sinks.weight", {heads});
  add_attention(block);
  add_attention_biases(block);
  block.rename("self_attn.o_proj.bias", "attn_output.bias", {D});
  block.rename("mlp.router.*", "ffn_gate_inp.*", {E, D});
  add_fused_experts(block);
  return rules;
}

// The gate has the even rows of each expert, and the other matrix the odd ones.
void cut_gate_from_up(Tensors& tensors, const std::string& block, const char* kind) {
  const std::string name = sentence(block, "gate_up_exps.", kind);
  const std::optional<Tensor> both = tensors.find(name);
  if (!both) return;
  Shape half = both->shape();
  half[1] /= 2;
  const std::vector<Tensor> parts = split(reshape(*both, {half[0], half[1], 2, -1}), 2, 2);
  tensors.add(sentence(block, "gate_exps.", kind), reshape(parts[0], half));
  tensors.add(sentence(block, "up_exps.", kind), reshape(parts[1], half));
  tensors.drop(name, "it is cut in two");
}

void join_gate_and_up(Tensors& tensors, const std::string& block, const char* kind) {
  std::vector<Tensor> parts;
  Shape shape;
  for (const char* matrix : {"gate_exps.", "up_exps."}) {
    const std::string name = sentence(block, matrix, kind);
    const Tensor part = tensors.require(name);
    if (!shape.empty() && part.shape() != shape)
      refuse(quote(name), " has shape ", part.shape(), ", but its gate has ", shape);
    shape = part.shape();
    parts.push_back(reshape(part, {part.size(0), part.size(1), 1, -1}));
    tensors.drop(name, "the gate's rows and the others take turns");
  }
  if (parts[0].dtype() != parts[1].dtype()) parts = {cast(parts[0], "F32"), cast(parts[1], "F32")};
  shape[1] *= 2;
  tensors.add(sentence(block, "gate_up_exps.", kind), reshape(concat(parts, 2), shape));
}

void pack(Tensors& tensors, const std::string& matrix) {
  const Tensor packed = pack_mxfp4(tensors.require(matrix + "blocks"), tensors.require(matrix + "scales"));
  tensors.add(matrix + "weight", packed);
  for (const char* kind : {"blocks", "scales"}) tensors.drop(matrix + kind, "it is packed");
}

Json alternating_kinds(int64_t blocks) {
  Json kinds = Json::array();
  for (int64_t i = 0; i < blocks; ++i) kinds.push_back(i % 2 == 0 ? "sliding_attention" : "full_attention");
  return kinds;
}

void settle_gpt_oss(Job& job) {
  if (job.input.source() == "gguf") {
    job.config["layer_types"] = alternating_kinds(job.model.count("n"));
    return;
  }
  const Json& file =
      job.origin == "config.json" ? job.input.config("config.json") : job.input.base_config("config.json");
  if (job.input.target() != "gguf") {
    if (job.model.is("mxfp4")) job.config["quantization_config"] = member(file, "quantization_config");
  } else if (!job.has("rope_scaling") && file.contains("rope_scaling") && file["rope_scaling"].is_null() &&
             member(file, "rope_parameters").is_null() && !job.input.setting<std::string>("rope_scaling")) {
    job.plan.needs.push_back(
        {"rope_scaling",
         "config.json has null, which is none in transformers 4 and the releases' YaRN in 5. "
         "Give none, or transformers' JSON object"});
  }
}

void gpt_oss_to_gguf(Job& job) {
  const bool is_packed = job.model.is("mxfp4");
  for (int64_t i = 0; i < job.model.count("n"); ++i) {
    const std::string block = sentence("blk.", i, ".ffn_");
    for (const char* kind : {"weight", "bias", "blocks", "scales"})
      cut_gate_from_up(job.tensors, block, kind);
    if (!is_packed) continue;
    for (const char* matrix : {"gate_exps.", "up_exps.", "down_exps."}) pack(job.tensors, block + matrix);
  }
  constexpr int mostly_mxfp4_experts = 38;
  if (is_packed && job.input.quantize().empty())
    job.plan.typed_metadata["general.file_type"] = {"u32", mostly_mxfp4_experts};
  // llama.cpp ties no head in this architecture.
  if (!job.tensors.contains("output.weight"))
    job.tensors.add("output.weight", job.tensors.require("token_embd.weight"));

  if (contradicts(member(job.config, "layer_types"), alternating_kinds(job.model.count("n"))))
    job.plan.inexact.push_back(job.words_for("layer_types") +
                               ", but llama.cpp has the window in the even blocks");
  Json& scaling = job.config["rope_scaling"];
  if (member(scaling, "rope_type") != "yarn") return;
  if (member(scaling, "truncate") != false) {
    job.put(truncate_in_gguf, Type::flag, true);  // for the way back
    return;
  }
  scaling.erase("truncate");
  job.plan.notes.emplace_back(
      "llama.cpp ignores YaRN's truncate = false, so a few of its frequencies differ slightly from "
      "transformers'");
}

void gpt_oss_from_gguf(Job& job) {
  for (int64_t i = 0; job.tensors.contains(sentence("blk.", i, ".attn_norm.weight")); ++i) {
    for (const char* kind : {"weight", "bias"})
      join_gate_and_up(job.tensors, sentence("blk.", i, ".ffn_"), kind);
  }
  Json scaling = job.config["rope_scaling"];
  if (scaling.is_null()) {
    job.config["rope_scaling"] = {{"rope_type", "default"}};  // null would bring in the class's YaRN
  } else if (scaling["rope_type"] == "yarn" && !scaling.contains("truncate")) {
    scaling["truncate"] = false;
    job.assume("rope_scaling", scaling, "its truncate is false, as in the releases. llama.cpp ignores that");
  }
}

Architecture gpt_oss() {
  return {.title = "gpt-oss",
          .gguf = "gpt-oss",
          .model_type = "gpt_oss",
          .model_class = "GptOssForCausalLM",
          .has = {"model.layers.{n}.self_attn.sinks", "model.layers.{n}.mlp.router.bias"},
          .rules = gpt_oss_rules,
          .keys = decoder_keys({
              {.config = "intermediate_size", .gguf = "expert_feed_forward_length", .size = "F"},
              {.config = "num_local_experts", .gguf = "expert_count", .size = "E", .alias = "num_experts"},
              {.config = "num_experts_per_tok", .gguf = "expert_used_count", .alias = "experts_per_token"},
              {.config = "sliding_window", .gguf = "attention.sliding_window"},
          }),
          .defaults = R"({"num_attention_heads": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
            "hidden_size": 2880,
            "rope_theta": 150000.0, "num_experts_per_tok": 4, "sliding_window": 128, "swiglu_limit": 7.0,
            "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0,
                             "truncate": false, "original_max_position_embeddings": 4096}})",
          .fixed =
              R"({"hidden_act": "silu", "attention_bias": true, "swiglu_limit": 7.0, "swiglu_alpha": 1.702})",
          .harmless = {"layer_types", "initial_context_length", "output_router_logits",
                       "router_aux_loss_coef", "quantization_config"},
          .adapted = decoder_adapted(RowOrder::kept, false),
          .from_gguf = gpt_oss_from_gguf,
          .settle = settle_gpt_oss,
          .to_gguf = gpt_oss_to_gguf};
}

struct GptOss : LanguageFamily {
  GptOss() : LanguageFamily({"gpt-oss", "1.0.0", "OpenAI's gpt-oss", false}, {gpt_oss}) {}

  Match detect(const Input& input) const override {
    if (!input.contains("block.0.attn.sinks")) return LanguageFamily::detect(input);
    return Fingerprint(input, "transformers")
        .has("block.0.attn.sinks")
        .against("it has the names of a release's folder original/. Convert the folder above that")
        .match();
  }
};

}  // namespace
}  // namespace language_models

WEIGHTPORT_PLUGIN(language_models::GptOss)
