// DeepMind's Perceiver IO: Haiku's parameter trees and transformers' six classes.
#include <optional>
#include <string>
#include <weightport/sdk.hpp>

#include "perceiver/architectures.hpp"
#include "perceiver/config.hpp"
#include "perceiver/fixed_sizes.hpp"

namespace perceiver {
namespace {

Fingerprint fingerprint(const Input& input, const std::string& layout, const std::string& encoder_prefix) {
  Fingerprint marks(input, layout);
  if (input.under(encoder_prefix).empty()) return marks;
  marks.has(encoder_prefix + "{...}");
  const Architecture* architecture = find_architecture(input, layout);
  if (architecture == nullptr) return marks.against("has the decoder of none of the six architectures");
  if (architecture->kind == Kind::fourier) {
    marks.lacks("perceiver.input_preprocessor.embeddings.weight",
                "a text classifier, which Haiku's release lacks");
  }
  return marks.has(sentence(mark_of(*architecture, layout), "{...}")).variant(architecture->name);
}

// transformers' classifiers always add their one query to the attention's output. Taking it off that
// layer's bias cancels the addition.
void cancel_query_residual(Tensors& tensors) {
  const Tensor bias = tensors.require(classifier_attention_bias);
  const Tensor query = reshape(tensors.require(classifier_query), bias.shape());
  const Tensor difference = add(bias, multiply(query, scalar(-1)));
  tensors.set(classifier_attention_bias, cast(difference, bias.dtype()));
}

void settle_query_residual(const Input& input, const Architecture& architecture, Plan& plan) {
  const std::optional<bool> has_residual = input.setting<bool>("query_residual");
  if (!architecture.is_classifier()) {
    if (has_residual == true) {
      refuse("--set query_residual=true: transformers' ", architecture.name,
             " has no such residual in its decoder");
    }
  } else if (input.source() != "original" || input.target() != "transformers") {
    if (input.source() != input.target())
      plan.notes.emplace_back("run the decoder with use_query_residual=True");
  } else if (has_residual == false) {
    cancel_query_residual(plan.tensors);
    plan.notes.push_back(
        sentence("the decoder's query was subtracted from ", quote(classifier_attention_bias)));
  } else if (!has_residual && architecture.kind == Kind::learned) {
    plan.needs.push_back(
        {"query_residual",
         "whether the decoder adds its query to its output: false for DeepMind's released learned "
         "classifier; true for one that was trained with use_query_residual=True, or came from "
         "transformers"});
  }
}

std::string haiku_build(const Architecture& architecture, const Config& config) {
  std::string words = sentence("DeepMind's ", architecture.name);
  for (const auto& [key, value] : config.values().items())
    words += sentence(", ", key, "=", value.is_boolean() ? (value == true ? "True" : "False") : value.dump());
  return sentence(words, "; each name is split at its last '/' into Haiku's module and parameter",
                  architecture.kind == Kind::conv ? ", and those that end in 'average' are its state" : "");
}

class Perceiver : public Family {
 public:
  Description describe() const override {
    return {.name = "perceiver",
            .version = "1.1.0",
            .summary = "Perceiver IO: language, three image classifiers, optical flow and multimodal",
            .layouts = {{"original", ".npz"}, {"transformers"}},
            .options = {
                {"query_residual", "false for a classifier whose decoder runs without the query residual"},
                {"heads", "the number of self-attention heads, for a folder"}}};
  }

  Match detect(const Input& input) const override {
    return best_of(input, {fingerprint(input, "original", "perceiver_encoder/~/"),
                           fingerprint(input, "original", "encoder/~/cross_attention/"),
                           fingerprint(input, "transformers", "perceiver.encoder.")});
  }

  Plan plan(const Input& input) const override {
    const Architecture* architecture = find_architecture(input, input.source());
    if (architecture == nullptr) {
      refuse("it is none of the six architectures: a classifier, for one, has names that start with ",
             quote(mark_of(architectures.back(), input.source())));
    }
    const Rules rules;
    architecture->state_rules(rules);
    const Tables tables("original", {{"transformers", rules}});
    const Model model = tables.read(input);

    Plan plan = tables.write(input, model);
    plan.config = configure(Rows(input, *architecture, model).table(), input, model);
    if (input.target() == "transformers") {
      plan.folder = Folder{.wants = wants_of(*architecture)};
      plan.notes = fixed_size_notes(*architecture, model, plan.config->values());
    } else {
      plan.build = haiku_build(*architecture, *plan.config);
    }
    if (input.source() != input.target() && input.config_value("config.json", "hidden_act") == "gelu")
      plan.notes.emplace_back(
          "Haiku has only the tanh GELU, so outputs differ a little whatever the weights");
    settle_query_residual(input, *architecture, plan);
    if (architecture->kind == Kind::conv && input.source() != input.target()) {
      plan.notes.emplace_back(
          "Haiku and transformers pad the conv stem differently, so outputs differ a little whatever the "
          "weights");
    }
    return plan;
  }
};

}  // namespace
}  // namespace perceiver

WEIGHTPORT_PLUGIN(perceiver::Perceiver)
