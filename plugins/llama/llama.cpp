// Llama 2 to 3.3: Meta's consolidated files, whole or in parts, and transformers' LlamaForCausalLM.
#include "llama/config.hpp"
#include "llama/rules.hpp"

namespace llama {
namespace {

// Gemma and Mistral have exactly Llama's names, so only the files beside them can tell.
std::optional<std::string> other_model(const Input& input) {
  const Json& type = member(input.config("config.json"), "model_type");
  if (contradicts(type, "llama"))
    return sentence("config.json has model_type = ", type.dump(), ", not llama");
  if (!member(input.config("params.json"), "sliding_window").is_null()) {
    return "params.json has a sliding_window, as Mistral's has";
  }
  return std::nullopt;
}

Fingerprint as_original(const Input& input) {
  Fingerprint marks(input, "original", input.first_part());
  marks.has("tok_embeddings.weight").has("layers.{n}.attention.wq.weight");
  if (marks.holds() && input.parts() > 1) marks.variant(sentence(input.parts(), " model-parallel parts"));
  return marks;
}

Fingerprint as_transformers(const Input& input) {
  Fingerprint marks(input, "transformers", "model.");
  marks.has("embed_tokens.weight")
      .has("layers.{n}.self_attn.q_proj.weight")
      .has("layers.{n}.mlp.gate_proj.weight");
  marks.lacks("layers.{n}.self_attn.q_proj.bias", "Llama has no biases, as Qwen2 has");
  marks.lacks("layers.{n}.self_attn.q_norm.weight", "Llama has no such norm, as Qwen3 has");
  marks.lacks("layers.{n}.pre_feedforward_layernorm.weight", "Llama has no such norm, as Gemma 2 has");
  return marks;
}

// Llama 2 cuts the embedding by columns, and Llama 3 by rows.
size_t embedding_parts_axis(const Input& input) {
  if (input.parts() < 2) return 0;
  const auto first = [&](const char* name) { return input.require(input.first_part() + name); };
  return first("tok_embeddings.weight").size(1) == first("norm.weight").size(0) ? 0 : 1;
}

int64_t width_of(const Input& input, const Tensors& tensors) {
  const bool is_original = input.source() == "original";
  const int64_t width = tensors.require(is_original ? "norm.weight" : "model.norm.weight").size(0);
  const Tensor query = tensors.require(is_original ? "layers.0.attention.wq.weight"
                                                   : "model.layers.0.self_attn.q_proj.weight");
  if (query.shape() != Shape{width, width}) {
    refuse(quote(query.name()), input.parts() > 1 ? ", joined with its other parts," : "", " has shape ",
           query.shape(), ", but ", Shape{width, width}, " was expected. ",
           is_original ? "Is a model-parallel part missing? Give the folder that holds them all"
                       : "Meta's code has no separate head size");
  }
  return width;
}

// A wrong head count loads cleanly and computes nonsense, so it is never guessed.
int64_t head_size_of(const Input& input, const Stated& stated, int64_t width) {
  const auto set = input.positive_setting("heads");
  const Json heads = set ? Json(*set) : stated.heads;
  if (!heads.is_number_integer() || heads.get<int64_t>() < 1) {
    refuse(
        "the tensors cannot tell the number of attention heads, on which the order of rows depends. Give "
        "--set heads=N, or put the model's params.json or config.json beside the weights");
  }
  const auto count = heads.get<int64_t>();
  if (width == 0 || width % count != 0 || width / count % 2 != 0) {
    refuse(count, " heads do not divide the width, ", width, ", into an even head size");
  }
  return width / count;
}

// The head count of a file that describes another model is worth nothing.
void check_agreement(const Stated& stated, const Model& model) {
  const auto check = [&](const char* what, const Json& said, int64_t found) {
    if (!contradicts(said, found)) return;
    refuse(stated.file, " gives ", said.dump(), " as the ", what, ", but the tensors give ", found,
           ". If it is this model's all the same, give --set heads=N");
  };
  check("width", stated.width, model.size(D));
  check("number of key heads", stated.key_heads, model.size(key_heads));
}

// transformers stores no lm_head where it is the embedding.
bool fill_tied_output(const Input& input, Tensors& tensors) {
  if (input.source() != "transformers" || tensors.contains("lm_head.weight") ||
      member(input.config("config.json"), "tie_word_embeddings") == false) {
    return false;
  }
  tensors.add("lm_head.weight", tensors.require("model.embed_tokens.weight"));
  return true;
}

void finish_for_transformers(const Input& input, const Model& model, const Stated& stated, Plan& plan) {
  const bool is_tied =
      input.equal(model.tensors.require("output.weight"), model.tensors.require("tok_embeddings.weight"));
  if (is_tied) {
    plan.tensors.drop("lm_head.weight", "it equals the token embedding");
    plan.notes.emplace_back(
        R"(the model is tied, so there is no lm_head.weight: the config needs "tie_word_embeddings": true)");
  }
  plan.folder = Folder{.config = config_of(input, model, stated, is_tied)};
}

void finish_for_original(const Input& input, const Model& model, const Stated& stated, Plan& plan) {
  const Json& activation = member(input.config("config.json"), "hidden_act");
  if (contradicts(activation, "silu") && activation != "swish") {
    refuse("config.json has hidden_act = ", activation.dump(), ", but Meta's code always uses SiLU");
  }
  const Config params = params_of(input, model, stated);
  for (const Need& need : params.needs()) plan.notes.push_back(need.reason);
  plan.folder = Folder{
      .weights = "consolidated.00.pth", .shards = false, .config_file = "params.json", .config = params};
}

class Llama : public Family {
 public:
  Description describe() const override {
    return {.name = "llama",
            .version = "1.0.0",
            .summary = "Meta's Llama 2 to 3.3, whole or in model-parallel parts",
            .layouts = {{"original", ".pth"}, {"transformers"}},
            .options = {
                {"heads", "the number of attention heads, where no params.json or config.json gives it"}}};
  }

  Match detect(const Input& input) const override {
    std::vector<Fingerprint> candidates{as_original(input), as_transformers(input)};
    for (Fingerprint& marks : candidates) {
      if (const auto objection = marks.holds() ? other_model(input) : std::nullopt) marks.against(*objection);
    }
    return best_of(input, candidates);
  }

  Plan plan(const Input& input) const override {
    if (const auto objection = other_model(input)) refuse(*objection);
    const Tables tables("original", {{"transformers", transformers_rules(embedding_parts_axis(input))}});
    Tensors tensors = tables.whole_tensors(input);
    const bool was_filled = fill_tied_output(input, tensors);
    const Stated stated = stated_beside(input);
    const int64_t size = head_size_of(input, stated, width_of(input, tensors));
    const Model model = tables.read(input, tensors, {.sizes = {{"head_size", size}}});
    if (!input.positive_setting("heads")) check_agreement(stated, model);

    Plan plan = tables.write(input, model);
    if (input.target() == "transformers") {
      finish_for_transformers(input, model, stated, plan);
    } else {
      finish_for_original(input, model, stated, plan);
      if (was_filled)
        plan.notes.emplace_back("filled 'output.weight' from the embedding, to which it is tied");
    }
    return plan;
  }
};

}  // namespace
}  // namespace llama

WEIGHTPORT_PLUGIN(llama::Llama)
