// The host's reports on its plugins and on a checkpoint (docs/cli.md).
#include "api/planning.hpp"
#include "base/checked.hpp"

namespace weightport {
namespace {

Json plugin_json(const Plugin& plugin) {
  Json options = Json::array();
  for (const PluginOption& option : plugin.options)
    options.push_back({{"name", option.name}, {"help", option.help}});
  return {{"name", plugin.name},
          {"version", plugin.version},
          {"summary", plugin.summary},
          {"path", plugin.path.string()},
          {"kind", is_recipe(plugin.path) ? "recipe" : "library"},
          {"layouts", layout_names(plugin)},
          {"default_route", plugin.default_route.empty() ? Json() : Json(plugin.default_route)},
          {"options", std::move(options)}};
}

void add_family(const Registry& registry, const Checkpoint::State& input, Json& report) {
  const Survey survey = survey_checkpoint(registry, input, {});
  report.update({{"family", nullptr}, {"nearest", Json::array()}, {"plugin_faults", survey.faults}});
  try {
    const Detection match = clear_match(registry, survey, {});
    std::vector<std::string> targets = layout_names(*find_plugin(registry, match.family));
    std::erase(targets, match.layout);
    (report["family"] = detection_json(match))["targets"] = targets;
  } catch (const Error&) {
    for (const Detection& candidate : survey.candidates)
      report["nearest"].push_back(detection_json(candidate));
  }
}

struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;

  void add(const TensorInfo& tensor) {
    ++tensors;
    parameters = checked_add(parameters, element_count(tensor.shape));
    bytes = checked_add(bytes, byte_size(tensor));
  }
};

void add_tensors(const Weights& weights, Json& report) {
  Totals all;
  std::map<DType, Totals> by_dtype;
  Json& list = report["tensors"];
  for (const Tensor& tensor : weights.tensors) {
    all.add(tensor);
    by_dtype[tensor.dtype].add(tensor);
    list.push_back({{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}});
  }
  report["parameters"] = all.parameters;
  report["bytes"] = all.bytes;
  for (const auto& [dtype, totals] : by_dtype) {
    report["dtypes"][std::string(name_of(dtype))] = {
        {"tensors", totals.tensors}, {"parameters", totals.parameters}, {"bytes", totals.bytes}};
  }
}

}  // namespace

Json detection_json(const Detection& detection) {
  return {{"family", detection.family}, {"layout", detection.layout},     {"variant", detection.variant},
          {"score", detection.score},   {"evidence", detection.evidence}, {"against", detection.against}};
}

std::string Host::plugins() const {
  const Registry& registry = state_->registry;
  Json report{{"plugins", Json::array()}, {"skipped", Json::array()}, {"searched", Json::array()}};
  for (const Plugin& plugin : registry.plugins) report["plugins"].push_back(plugin_json(plugin));
  for (const SkippedPlugin& skipped : registry.skipped) {
    report["skipped"].push_back({{"path", skipped.path.string()}, {"reason", skipped.reason}});
  }
  for (const auto& place : registry.searched) report["searched"].push_back(place.string());
  return json_text(report);
}

std::string Host::inspect(const Checkpoint& input) const {
  const Checkpoint::State& checkpoint = *Access::state(input);
  const Weights& weights = checkpoint.weights;
  Json report{
      {"input", checkpoint.label()},        {"format", weights.format}, {"files", Json::array()},
      {"found_under", weights.found_under}, {"parts", weights.parts},   {"left_out", left_out_json(weights)},
      {"metadata", weights.metadata},       {"values", weights.values}, {"globals", weights.globals}};
  for (const auto& file : weights.files) report["files"].push_back(file->path().string());
  about(checkpoint.label(), [&] {
    add_family(state_->registry, checkpoint, report);
    add_tensors(weights, report);
  });
  return json_text(report);
}

}  // namespace weightport
