// Showing a model to the plugins, and hearing whose it is.
#pragma once

#include <optional>

#include "convert/configs.hpp"
#include "plan/model.hpp"
#include "registry/detection.hpp"

namespace weightport {

// What a plugin is told of the request and of what stands around the weights (docs/abi.md).
Json plugin_context(const Weights& weights, const Request& request);

// The index and `configs` outlive the result.
PluginInput show_to_plugins(const TensorIndex& index, Json context, Configs& configs, Configs::Broken broken);

Survey survey_model(const Registry& registry, const Model& model, const Request& request, Configs& configs);
// For a caller that has the model's unwrapped index.
Survey survey_model(const Registry& registry, const Model& model, const TensorIndex& index,
                    const Request& request, Configs& configs);

// As clear_match. Where no family is found, the message says what would help.
Detection recognise(const Registry& registry, const Model& model, const Request& request,
                    const Survey& survey);

// Nothing where no family is found.
std::optional<Detection> detect_or_nothing(const Registry& registry, const Model& model,
                                           const Request& request);

// What the names show to be wrong with a model, as a line to add to a refusal; or nothing.
std::string advice_for(const Model& model);

}  // namespace weightport
