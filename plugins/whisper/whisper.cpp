// Whisper: what whisper.load_model reads, and transformers' WhisperForConditionalGeneration.
#include "whisper/config.hpp"
#include "whisper/rules.hpp"

namespace whisper {
namespace {

void check_output_is_tied(const Input& input, const Model& model) {
  const auto output = input.find("proj_out.weight");
  const Tensor embedding = model.tensors.require("decoder.token_embedding.weight");
  if (output && !input.equal(*output, embedding)) {
    refuse("'proj_out.weight' differs from ", quote(embedding.name()),
           ", and OpenAI's model has no separate output matrix");
  }
}

void check_activation(const Json& config) {
  const Json& activation = member(config, "activation_function");
  if (contradicts(activation, "gelu")) {
    refuse("config.json has activation_function = ", activation.dump(),
           ", but OpenAI's model always uses GELU");
  }
}

class Whisper : public Family {
 public:
  Description describe() const override {
    return {.name = "whisper",
            .version = "1.0.0",
            .summary = "OpenAI's Whisper speech recognisers",
            .layouts = {{"original", ".pt"}, {"transformers"}},
            .options = {{"heads", "the number of attention heads, for dims or the configuration"},
                        {"decoder_heads", "the decoder's, where it differs"}}};
  }

  Match detect(const Input& input) const override {
    Fingerprint original(input, "original");
    original.has("encoder.conv1.weight").has("decoder.token_embedding.weight");
    Fingerprint transformers(input, "transformers", "model.");
    transformers.has("encoder.conv1.weight").has("decoder.embed_tokens.weight");
    return best_of(input, {original, transformers});
  }

  Plan plan(const Input& input) const override {
    const Tables tables("original", {{"transformers", transformers_rules()}});
    const Model model = tables.read(input);
    check_output_is_tied(input, model);

    Plan plan = tables.write(input, model);
    if (input.target() == "transformers") {
      plan.folder = Folder{.config = config_of(input, model)};
      plan.notes.emplace_back(
          "transcribing also needs the tokenizer, preprocessor and generation files of the release");
      return plan;
    }
    check_activation(own_config(input, model));
    const Config dims = dims_of(input, model);
    plan.wrapper = {.key = "model_state_dict", .beside = {{"dims", dims.values()}}, .needs = dims.needs()};
    plan.build =
        "whisper.load_model(path), which reads a .pt output; other formats have no place for its dims";
    return plan;
  }
};

}  // namespace
}  // namespace whisper

WEIGHTPORT_PLUGIN(whisper::Whisper)
