#include "convert/single_file.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include "conventions/model_folders.hpp"
#include "convert/components.hpp"
#include "convert/recognition.hpp"
#include "convert/settings.hpp"
#include "convert/types.hpp"
#include "registry/family.hpp"

namespace weightport {
namespace {

// For tensors that the stages before the layout have been through.
Planning for_layout_alone(Planning planning) {
  planning.adapters.clear();
  planning.averaged.clear();
  Request& request = planning.request;
  request = {
      .target = request.target, .dtype = request.dtype, .settings = request.settings, .base = request.base};
  return planning;
}

void add_dropped(Plan& plan, const std::vector<std::pair<const Tensor*, std::string>>& dropped) {
  std::unordered_set<const Tensor*> placed;
  for (const Plan* each : plans_with_tensors(plan)) {
    for (const Expression& value : each->values)
      for_each_source(value, [&](const Tensor& tensor) { placed.insert(&tensor); });
  }
  for (const auto& [tensor, reason] : dropped) {
    if (holds(*plan.model, *tensor) && placed.insert(tensor).second)
      plan.dropped.push_back({tensor->name.substr(plan.input.removed_prefix.size()), reason});
  }
}

std::map<std::string, View> take_components(Plan& sorted) {
  std::map<std::string, View> views;
  for (std::size_t i = 0; i < sorted.tensors.size(); ++i) {
    TensorSpec& tensor = sorted.tensors[i];
    const std::string name = tensor.name.substr(0, tensor.name.find('/'));
    if (name == tensor.name || !is_component_name(name))
      fail(Failure::plugin, "its plugin makes a pipeline, and puts {} into no component", quote(tensor.name));
    tensor.name = tensor.name.substr(name.size() + 1);
    views.try_emplace(name, *sorted.model).first->second.add(std::move(tensor), std::move(sorted.values[i]));
  }
  sorted.tensors.clear();
  sorted.values.clear();
  return views;
}

// A component whose family lacks the target goes to that family's first layout.
Plan plan_sorted_component(Planning& planning, const View& view, const std::string& name, const Json& usual) {
  try {
    const Registry& registry = *planning.registry;
    std::string target = planning.request.target;
    const std::optional<Detection> match = detect_or_nothing(registry, *view.model(), {.target = target});
    if (match && plugin_of_layout(registry, match->family, target) == nullptr)
      target = family_layouts(registry, match->family).front();
    Plan plan = plan_component(planning, view.model(), name, target, usual);
    if (target != planning.request.target)
      plan.notes.push_back(text_of("{} has no layout {}", plan.route.family, quote(planning.request.target)));
    return plan;
  } catch (const Error& error) {
    fail(error.kind(), "in its {}: {}", escape(name), error.what());
  }
}

// What the index lists and the plan does not make is the base's, or absent.
void complete_from_base(const Planning& planning, Plan& plan) {
  PlannedFolder& folder = *plan.folder;
  std::vector<std::string> lacking;
  for (const auto& [name, needs_weights] : pipeline_components(folder.config)) {
    const auto is_inside = [&](const auto& file) { return file.first.starts_with(name + "/"); };
    if (std::ranges::count(plan.outputs, name, &Plan::name) > 0 ||
        std::ranges::any_of(folder.files, is_inside))
      continue;
    if (planning.base && is_component_name(name) &&
        (needs_weights ? has_weights(*planning.base, name) : planning.base->has(name))) {
      plan.unconverted.push_back({name, "it is taken from --base"});
    } else {
      folder.config[name] = Json::array({nullptr, nullptr});
      lacking.push_back(name);
    }
  }
  if (!lacking.empty())
    plan.notes.push_back(text_of("the folder lacks {}. --base has none", quote_some(lacking, 8)));
}

// Gives a plan that has sorted a file an output for each component.
void plan_components(Planning& planning, Plan& plan) {
  Planning own = for_layout_alone(planning);
  own.request.target = plan.route.target;
  PlannedFolder& folder = *plan.folder;
  std::vector<std::pair<const Tensor*, std::string>> dropped;
  for (const auto& [name, view] : take_components(plan)) {
    const auto usual = folder.files.extract(text_of("{}/{}", name, config_names.front()));
    Plan& output = plan.outputs.emplace_back(
        plan_sorted_component(own, view, name, usual ? usual.mapped() : Json::object()));
    std::ranges::move(view.see_through(output), std::back_inserter(dropped));
    output.model = plan.model;
    output.input = plan.input;
    output.is_dequantised = plan.is_dequantised;
    output.metadata.insert(plan.metadata.begin(), plan.metadata.end());
    if (output.folder && output.folder->config.is_object())
      update_component_class(folder.config, name, output.folder->config);
  }
  planning.paths_read = std::move(own.paths_read);
  add_dropped(plan, dropped);
}

// All of a pipeline's tensors as one model, with each component's model and first tensor.
struct Gathered {
  struct Part {
    std::string name;
    ModelPtr model;
    std::size_t first = 0;
  };

  ModelPtr whole;
  std::vector<Part> parts;
};

// A component that has a plan is open already.
Gathered gather_pipeline(const Model& pipeline, const std::vector<Plan>& plans = {}) {
  Gathered gathered;
  Model whole{.path = pipeline.path,
              .selection = pipeline.selection,
              .weights = {.format = std::string(pipeline_format), .source = pipeline.weights.source}};
  for (const std::string& name : model_components(pipeline)) {
    const auto plan = std::ranges::find(plans, name, &Plan::name);
    const ModelPtr part = plan != plans.end() ? plan->model : open_subfolder(pipeline, {.path = name});
    about(part->label(), [&] { require_whole(part->weights); });
    gathered.parts.push_back({name, part, whole.weights.tensors.size()});
    const std::string prefix = name + "/";
    for (const Tensor& tensor : part->weights.tensors)
      whole.weights.tensors.emplace_back(tensor).name = prefix + tensor.name;
    for (const auto& [alias, twin] : part->aliases) whole.aliases[prefix + alias] = prefix + twin;
    for (const auto& [gone, pattern] : part->dropped) whole.dropped[prefix + gone] = pattern;
    std::ranges::copy(part->weights.files, std::back_inserter(whole.weights.files));
    std::ranges::copy(part->weights.consulted, std::back_inserter(whole.weights.consulted));
  }
  gathered.whole = std::make_shared<const Model>(std::move(whole));
  return gathered;
}

// What a component's plan has to say is said by the plan of the one file.
void add_remarks(const Registry& registry, const Plan& part, Plan& plan) {
  for (auto list : {&Plan::inexact, &Plan::warnings, &Plan::notes}) {
    for (const std::string& sentence : part.*list)
      (plan.*list).push_back(part.name.empty() ? sentence : part.name + ": " + sentence);
  }
  for (const Reasoned& each : part.dropped)
    plan.dropped.push_back(
        {text_of("{}/{}{}", part.name, part.input.removed_prefix, each.name), each.reason});
  std::ranges::copy(settable_keys(registry, part), std::back_inserter(plan.settable));
  plan.is_dequantised = plan.is_dequantised || part.is_dequantised;
}

bool is_waiting(const Plan& apart) {
  return std::ranges::any_of(apart.outputs, [](const Plan& part) { return !part.needs.empty(); });
}

void add_component(View& view, const std::string& name, Plan part) {
  for (std::size_t i = 0; i < part.tensors.size(); ++i) {
    part.tensors[i].name = name + "/" + part.tensors[i].name;
    view.add(std::move(part.tensors[i]), std::move(part.values[i]));
  }
}

Plan plan_one_file(Planning& planning, const View& components) {
  Planning own = for_layout_alone(planning);
  own.request.family = planning.request.family;
  if (!detect_or_nothing(*own.registry, *components.model(), own.request)) {
    fail(Failure::unknown_family,
         "unknown family: no plugin makes one file of these components. Give one of them as the input");
  }
  Plan plan = plan_model(own, components.model());
  planning.paths_read = std::move(own.paths_read);
  return plan;
}

Plan plan_join(Planning& planning, const ModelPtr& pipeline) {
  // --family names the one that joins. Each component has its own.
  const std::string family = std::exchange(planning.request.family, {});
  Plan apart = plan_pipeline(planning, pipeline);
  planning.request.family = family;
  if (is_waiting(apart)) return apart;
  const Gathered gathered = gather_pipeline(*pipeline, apart.outputs);
  const std::vector<Expression> sources = sources_of(gathered.whole->weights.tensors);
  View view(*gathered.whole);
  for (const auto& [name, model, first] : gathered.parts) {
    const auto planned = std::ranges::find(apart.outputs, name, &Plan::name);
    Plan part = planned != apart.outputs.end() ? *planned : plan_as_is(model);
    for (Expression& value : part.values) substitute(value, *model, std::span(sources).subspan(first));
    add_component(view, name, std::move(part));
  }

  Plan plan = plan_one_file(planning, view);
  const auto dropped = view.see_through(plan);
  plan.model = gathered.whole;
  plan.input = gathered.whole->selection;
  add_remarks(*planning.registry, apart, plan);
  for (const Plan& part : apart.outputs) add_remarks(*planning.registry, part, plan);
  add_dropped(plan, dropped);
  return plan;
}

// A file that stays one is taken apart all the same, so that each component's family checks it.
void join_again(Planning& planning, Plan& plan) {
  View view(*plan.model);
  for (Plan& part : std::exchange(plan.outputs, {})) {
    add_remarks(*planning.registry, part, plan);
    const std::string name = part.name;
    add_component(view, name, std::move(part));
  }
  Plan joined = plan_one_file(planning, view);
  const auto dropped = view.see_through(joined);
  add_remarks(*planning.registry, joined, plan);
  plan.tensors = std::move(joined.tensors);
  plan.values = std::move(joined.values);
  plan.folder = std::move(joined.folder);
  add_dropped(plan, dropped);
}

Plan plan_layout(Planning& planning, const ModelPtr& input) {
  if (is_pipeline(*input) || input->weights.format == pipeline_format)
    return planning.request.target == single_file_layout ? plan_join(planning, input)
                                                         : plan_pipeline(planning, input);
  Plan plan = plan_lone_model(planning, input);
  const bool is_sorted = plan.folder && plan.folder->config_file == pipeline_index && plan.outputs.empty();
  if (!is_sorted || !plan.needs.empty()) return plan;
  plan_components(planning, plan);
  if (plan.route.target == single_file_layout && !is_waiting(plan)) {
    join_again(planning, plan);
  } else {
    complete_from_base(planning, plan);
    // It can only be a folder.
    plan.needs = std::exchange(plan.folder->needs, {});
  }
  return plan;
}

}  // namespace

Plan plan_input(Planning& planning, const ModelPtr& input) {
  Plan plan = plan_layout(planning, input);
  settle_types(planning, plan);
  return plan;
}

ModelPtr as_one_model(const Model& pipeline) { return gather_pipeline(pipeline).whole; }

ModelPtr input_of_saved_plan(const ModelPtr& input, const Json& saved) {
  return is_pipeline(*input) && !saved.contains("outputs") &&
                 saved.value("target", Json()) == single_file_layout
             ? as_one_model(*input)
             : input;
}

bool is_split(const Plan& plan) {
  return !is_pipeline(*plan.model) && plan.tensors.empty() && plan.folder &&
         plan.folder->config_file == pipeline_index;
}

}  // namespace weightport
