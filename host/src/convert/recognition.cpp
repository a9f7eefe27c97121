#include "convert/recognition.hpp"

#include <algorithm>
#include <map>

#include "conventions/tensor_names.hpp"
#include "convert/opening.hpp"
#include "plan/plan.hpp"

namespace weightport {
namespace {

// A model holds more tensors than any of its own modules, so the largest groups are the ones to try.
std::vector<std::string_view> likely_prefixes(const TensorIndex& index) {
  constexpr std::size_t most_tried = 100;
  constexpr std::size_t deepest = 12;
  std::map<std::string_view, std::size_t> sizes;
  for (const TensorIndex::Entry& entry : index.sorted()) {
    std::size_t end = 0;
    for (std::size_t depth = 0; depth < deepest && (end = entry.name.find_first_of("./", end) + 1) != 0;
         ++depth) {
      ++sizes[entry.name.substr(0, end)];
    }
  }
  std::vector<std::string_view> prefixes;
  for (const auto& [prefix, size] : sizes) {
    // A wrapper is removed in any case.
    const std::string_view last = prefix.substr(prefix.substr(0, prefix.size() - 1).find_last_of('.') + 1);
    if (size > 1 && leading_wrapper(last).empty()) prefixes.push_back(prefix);
  }
  std::ranges::stable_sort(prefixes, std::greater(), [&](std::string_view prefix) { return sizes[prefix]; });
  prefixes.resize(std::min(prefixes.size(), most_tried));
  std::ranges::sort(prefixes);
  return prefixes;
}

std::optional<Detection> match_or_nothing(const Registry& registry, const Survey& survey,
                                          const Request& request) {
  try {
    return clear_match(registry, survey, request);
  } catch (const Error& error) {
    if (error.kind() != Failure::unknown_family) throw;
    return std::nullopt;
  }
}

std::string prefix_hints(const Registry& registry, const Model& model, const Request& request) {
  if (model.weights.parts > 0) return "";
  const TensorIndex whole(model.weights.tensors);
  Configs configs(model.weights.source, nullptr);
  std::string hints;
  for (const std::string_view prefix : likely_prefixes(whole)) {
    const TensorIndex index = whole.unwrapped_under(prefix);
    const Survey survey = survey_plugins(
        registry,
        show_to_plugins(index, plugin_context(model.weights, request), configs, Configs::Broken::skip),
        request);
    if (survey.candidates.empty() || !is_claim(survey.candidates.front())) continue;
    const Detection& found = survey.candidates.front();
    hints += text_of("\n  With --prefix {} it is {} ({})",
                     escape(model.selection.prefix + std::string(prefix)), found.family, found.layout);
  }
  return hints;
}

}  // namespace

Json plugin_context(const Weights& weights, const Request& request) {
  Json asked{{"source", request.source},
             {"target", request.target == as_is ? "" : request.target},
             {"settings", request.settings},
             {"base", !request.base.empty()}};
  if (request.template_checkpoint) {
    for (const Tensor& tensor : Access::model(*request.template_checkpoint)->weights.tensors) {
      asked["template"].push_back(
          {{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}});
    }
  }
  return {{"metadata", brief_metadata(weights)},
          {"values", weights.values},
          {"parts", weights.parts},
          {"request", std::move(asked)}};
}

PluginInput show_to_plugins(const TensorIndex& index, Json context, Configs& configs,
                            Configs::Broken broken) {
  PluginInput input(index, context);
  input.about_files = [&configs, broken](const Json& question) { return configs.answer(question, broken); };
  input.context_with_configs = [&configs, broken, context = std::move(context),
                                text = std::string()]() mutable -> const std::string& {
    if (text.empty()) {
      context["configs"] = configs.usual(broken);
      text = json_text(context);
    }
    return text;
  };
  return input;
}

Survey survey_model(const Registry& registry, const Model& model, const Request& request, Configs& configs) {
  return survey_model(registry, model, TensorIndex::unwrapped(model.weights.tensors), request, configs);
}

Survey survey_model(const Registry& registry, const Model& model, const TensorIndex& index,
                    const Request& request, Configs& configs) {
  return survey_plugins(
      registry,
      show_to_plugins(index, plugin_context(model.weights, request), configs, Configs::Broken::skip),
      request);
}

Detection recognise(const Registry& registry, const Model& model, const Request& request,
                    const Survey& survey) {
  try {
    return clear_match(registry, survey, request);
  } catch (const Error& error) {
    if (error.kind() != Failure::unknown_family) throw;
    fail(error.kind(), "{}{}{}", error.what(), prefix_hints(registry, model, request), advice_for(model));
  }
}

std::optional<Detection> detect_or_nothing(const Registry& registry, const Model& model,
                                           const Request& request) {
  Configs configs(model.weights.source, open_base(request.base));
  return match_or_nothing(registry, survey_model(registry, model, request, configs), request);
}

std::string advice_for(const Model& model) {
  for (const Tensor& tensor : model.weights.tensors) {
    if (const std::string_view advice = advice_for_name(tensor.name); !advice.empty())
      return text_of("\n  {}", advice);
  }
  return "";
}

}  // namespace weightport
