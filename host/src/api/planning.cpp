#include "api/planning.hpp"

#include <algorithm>
#include <numeric>

#include "engine/questions.hpp"

namespace weightport {
namespace {

// A configuration that cannot be read does not hinder detection. It does stop a plan, which might have
// been another, or a refusal, had it been read.
enum class BrokenConfig { skip, refuse };

Json configs_beside(const Checkpoint::State& input, BrokenConfig broken) {
  Json configs = Json::object();
  for (const std::filesystem::path& path : config_paths(input)) {
    if (access(path.c_str(), F_OK) != 0) continue;
    try {
      Json config = read_json(path, Failure::damaged);
      if (!config.is_object())
        fail(Failure::damaged, "{} does not hold a JSON object", escape(path.string()));
      configs[path.filename().string()] = std::move(config);
    } catch (const Error& error) {
      if (broken == BrokenConfig::skip) continue;
      fail(error.kind(), "{}\n  That configuration stands beside the weights. Mend it, or move it away",
           error.what());
    }
  }
  return configs;
}

Json plugin_context(const Checkpoint::State& input, const Request& request, BrokenConfig broken) {
  Json asked{{"source", request.source},
             {"target", request.target == as_is ? "" : request.target},
             {"settings", request.settings}};
  if (request.template_checkpoint) {
    for (const Tensor& tensor : Access::state(*request.template_checkpoint)->weights.tensors) {
      asked["template"].push_back(
          {{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}});
    }
  }
  return {{"metadata", input.weights.metadata},
          {"values", input.weights.values},
          {"configs", configs_beside(input, broken)},
          {"parts", input.weights.parts},
          {"request", std::move(asked)}};
}

TensorIndex family_index(const Weights& weights) {
  return TensorIndex(weights.tensors, training_prefix(weights.tensors));
}

Plan plan_by_plugin(const Registry& registry, const Checkpoint::State& input, Request request) {
  const TensorIndex index = family_index(input.weights);
  PluginInput shown(index, plugin_context(input, request, BrokenConfig::refuse));
  const Survey survey = survey_plugins(registry, shown, request);
  const Detection match = clear_match(registry, survey, request);
  const Plugin& plugin = *find_plugin(registry, match.family);
  request.target = choose_target(registry, match, request);
  request.source = match.layout;
  shown.context = json_text(plugin_context(input, request, BrokenConfig::refuse));

  Json reply =
      call_plan(plugin, shown, [&](const Json& question) { return answer_about_values(question, index); });
  Plan plan;
  try {
    if (reply.is_object()) reply["input"] = {{"removed_prefix", index.removed_prefix()}};
    plan = parse_plan(reply, input.weights.tensors, UnknownFields::ignore);
  } catch (const Error& error) {
    fail(error.kind(), "the plugin '{}' ({}) returned a bad plan: {}", plugin.name,
         escape(plugin.path.string()), error.what());
  }
  plan.route = {plugin.name, plugin.version, match.variant, request.source, request.target};
  for (const std::string& fault : survey.faults)
    plan.notes.push_back(fault + ". It had no say in this conversion");
  return plan;
}

CustomRunner custom_runner(const Plugin* plugin, const Plan& plan) {
  if (std::ranges::none_of(plan.values, has_operation<op::Custom>)) return {};
  if (plugin == nullptr || plugin->entry->convert == nullptr) {
    fail(Failure::bad_plan,
         "the plan has custom steps, but no plugin named {} with a convert function is loaded",
         quote(plan.route.family));
  }
  return [owner = *plugin](const op::Custom& step, std::span<DenseTensor> inputs, DenseTensor& output) {
    call_convert(owner, step, inputs, output);
  };
}

Conversion bind_plan(const Registry& registry, const Checkpoint& input, Plan plan,
                     std::optional<DType> dtype) {
  const Plugin* plugin = find_plugin(registry, plan.route.family);
  const PluginLayout* layout = plugin == nullptr ? nullptr : find_layout(*plugin, plan.route.target);
  Conversion::State state{.input = Access::state(input),
                          .plan = std::move(plan),
                          .dtype = dtype,
                          .extension = layout == nullptr ? ".safetensors" : layout->extension};
  state.plan.input.select = state.input->selection.select;
  state.plan.input.prefix = state.input->selection.prefix;
  state.custom = custom_runner(plugin, state.plan);
  state.by_name.resize(state.plan.tensors.size());
  std::iota(state.by_name.begin(), state.by_name.end(), 0);
  std::ranges::sort(state.by_name, {},
                    [&](std::size_t i) -> std::string_view { return state.plan.tensors[i].name; });
  return Access::handle(std::move(state));
}

std::vector<std::string> settings_taken(const Registry& registry, const Plan& plan) {
  std::vector<std::string> keys;
  if (const Plugin* plugin = find_plugin(registry, plan.route.family)) {
    for (const PluginOption& option : plugin->options) keys.push_back(option.name);
  }
  if (plan.folder) std::ranges::remove_copy_if(plan.folder->settable, std::back_inserter(keys), is_dtype_key);
  return keys;
}

// A saved change of format has its cast only in its expressions, and the configuration must follow it.
std::optional<DType> cast_of(const Plan& plan) {
  const auto cast = std::ranges::find_if(
      plan.values, [](const Expression& value) { return std::holds_alternative<op::Cast>(value.operation); });
  if (!plan.route.family.empty() || cast == plan.values.end() || !is_requestable(cast->dtype))
    return std::nullopt;
  const bool covers_all = std::ranges::all_of(plan.tensors, [&](const TensorInfo& tensor) {
    return !is_floating(tensor.dtype) || tensor.dtype == cast->dtype;
  });
  return covers_all ? std::optional(cast->dtype) : std::nullopt;
}

}  // namespace

Survey survey_checkpoint(const Registry& registry, const Checkpoint::State& input, const Request& request) {
  const PluginInput shown(family_index(input.weights), plugin_context(input, request, BrokenConfig::skip));
  return survey_plugins(registry, shown, request);
}

Detection detect_family(const Registry& registry, const Checkpoint::State& input, const Request& request) {
  return clear_match(registry, survey_checkpoint(registry, input, request), request);
}

Conversion plan_conversion(const Registry& registry, const Checkpoint& input, const Request& request) {
  if (request.dtype && !is_requestable(*request.dtype)) {
    fail(Failure::usage, "the dtype to cast to must be f16, bf16 or f32, not {}", name_of(*request.dtype));
  }
  const bool by_plugin = request.target != as_is;
  if (!by_plugin && (!request.family.empty() || !request.source.empty() || request.template_checkpoint)) {
    fail(Failure::usage,
         "--target as-is changes the format alone, so it takes no family, source or template");
  }
  const Checkpoint::State& state = *Access::state(input);
  Plan plan = by_plugin ? plan_by_plugin(registry, state, request) : plan_as_is(state.weights.tensors);
  if (request.dtype) cast_outputs(plan, *request.dtype);
  return bind_plan(registry, input, std::move(plan), request.dtype);
}

std::vector<std::string> unused_settings(const Registry& registry, const Plan& plan,
                                         const std::map<std::string, std::string>& settings) {
  const std::vector<std::string> taken = settings_taken(registry, plan);
  std::vector<std::string> unused;
  for (const auto& setting : settings) {
    if (std::ranges::find(taken, setting.first) == taken.end()) unused.push_back(setting.first);
  }
  return unused;
}

void refuse_unused_settings(const Registry& registry, const Plan& plan,
                            const std::map<std::string, std::string>& settings) {
  const std::vector<std::string> unused = unused_settings(registry, plan, settings);
  if (unused.empty()) return;
  if (const auto key = std::ranges::find_if(unused, is_dtype_key); key != unused.end()) {
    fail(Failure::usage, "--set {} casts nothing. Give --dtype, which the configuration follows", *key);
  }
  const std::vector<std::string> taken = settings_taken(registry, plan);
  fail(Failure::usage, "this conversion has no setting {}. It takes {}", quote_some(unused),
       taken.empty() ? "none" : quote_some(taken, 40));
}

Conversion load_saved_plan(const Registry& registry, const Checkpoint& input, std::string_view text) {
  const Json json = parse_json(text, "the plan", Failure::bad_plan);
  Plan plan;
  try {
    plan = parse_plan(json, Access::state(input)->weights.tensors, UnknownFields::refuse);
  } catch (const Error& error) {
    fail(error.kind(), "the plan is refused: {}", error.what());
  }
  const std::optional<DType> dtype = cast_of(plan);
  return bind_plan(registry, input, std::move(plan), dtype);
}

}  // namespace weightport
