// A pipeline is a folder with a subfolder for each component, and an index that names their classes.
#include <algorithm>

#include "conventions/model_folders.hpp"
#include "convert/components.hpp"
#include "convert/editing.hpp"
#include "convert/recognition.hpp"
#include "registry/family.hpp"

namespace weightport {
namespace {

std::vector<PipelineComponent> components_in(const Json& index) {
  std::vector<PipelineComponent> components = pipeline_components(index);
  for (const PipelineComponent& component : components) {
    if (!is_component_name(component.name)) {
      fail(Failure::damaged, "{} lists {}, which cannot be a folder in it", pipeline_index,
           quote(component.name));
    }
  }
  return components;
}

// Why its layout stays as it is, if it does.
std::string reason_to_keep(const Registry& registry, const Model& model, const Request& request) {
  if (request.target == as_is) return "";
  const std::optional<Detection> match = detect_or_nothing(registry, model, {.target = request.target});
  if (!match) return "no plugin recognises it";
  if (!request.family.empty() && request.family != match->family) return text_of("it is {}", match->family);
  if (request.target.empty() && find_plugin(registry, match->family)->default_route.empty())
    return text_of("it is {}, which has no default target", match->family);
  if (request.target.empty() || plugin_of_layout(registry, match->family, request.target) != nullptr)
    return "";
  return text_of("it is {}, which has no layout {}", match->family, quote(request.target));
}

}  // namespace

std::vector<std::string> model_components(const Model& pipeline) {
  std::vector<std::string> names;
  for (const PipelineComponent& component :
       components_in(read_config(*pipeline.weights.source, pipeline_index))) {
    if (has_weights(*pipeline.weights.source, component.name) &&
        !drops_component(pipeline.selection.drop, component.name))
      names.push_back(component.name);
  }
  return names;
}

Plan plan_pipeline(Planning& planning, const ModelPtr& pipeline) {
  const Request& request = planning.request;
  if (request.template_checkpoint || !pipeline->selection.select.empty() ||
      !pipeline->selection.prefix.empty()) {
    fail(Failure::usage,
         "--template, --select and --prefix apply to one model. Give a component's folder as the input");
  }
  const FileSource& folder = *pipeline->weights.source;
  Plan plan{.model = pipeline,
            .route = {.target = request.target},
            .folder = PlannedFolder{.config_file = std::string(pipeline_index),
                                    .config = read_config(folder, pipeline_index)}};
  plan.input = pipeline->selection;
  planning.components = model_components(*pipeline);
  planning.paths_read.push_back(folder.path_of(pipeline_index));

  for (const auto& [name, needs_weights] : components_in(plan.folder->config)) {
    if (drops_component(pipeline->selection.drop, name)) {
      plan.folder->config[name] = Json::array({nullptr, nullptr});
      plan.notes.push_back(text_of("--drop leaves out the component {}", quote(name)));
      continue;
    }
    if (!has_weights(folder, name)) {
      if (needs_weights && (request.target != single_file_layout || is_kept_in_single_files(name))) {
        fail(Failure::damaged,
             "its component {} has no weights, so the output could not load. Download them, "
             "or give --drop {}",
             quote(name), quote(name + "/*"));
      }
      if (folder.has(name)) plan.unconverted.push_back({name, "it has no weights"});
      continue;
    }
    const ModelPtr model = open_subfolder(*pipeline, {.path = name});
    const std::string reason =
        about(model->label(), [&] { return reason_to_keep(*planning.registry, *model, request); });
    if (!reason.empty() && !changes_tensors(request)) {
      plan.unconverted.push_back({name, reason});
      continue;
    }
    Plan& output = plan.outputs.emplace_back(about(model->label(), [&] {
      return plan_component(planning, model, name, reason.empty() ? request.target : std::string(as_is));
    }));
    if (!reason.empty())
      output.notes.push_back((request.dtype ? "it was cast, and its layout stays: " : "its layout stays: ") +
                             reason);
    if (output.folder && output.folder->config.is_object()) {
      update_component_class(plan.folder->config, name, output.folder->config);
    }
  }
  if (std::ranges::none_of(plan.outputs, [&](const Plan& output) {
        return request.target == as_is || request.target.empty() || !output.route.family.empty();
      })) {
    std::string reasons;
    for (const auto& [name, reason] : plan.unconverted)
      reasons += text_of("\n  {}: {}", escape(name), reason);
    fail(Failure::unknown_family, "unknown family: no component can be converted{}{}", reasons,
         search_account(*planning.registry));
  }
  return plan;
}

FileSourcePtr base_of_component(const FileSourcePtr& base, const std::string& name) {
  if (name.empty()) return base;
  return base && base->has(name) ? base->subfolder(name) : nullptr;
}

Planning planning_for_component(Planning planning, const std::string& name) {
  planning.component = name;
  planning.base = base_of_component(planning.base, name);
  planning.request.base = planning.base ? planning.base->path() : "";
  return planning;
}

}  // namespace weightport
