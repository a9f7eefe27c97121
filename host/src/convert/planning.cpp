#include "convert/planning.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "conventions/scaled_fp8.hpp"
#include "conventions/tensor_names.hpp"
#include "convert/averaging.hpp"
#include "convert/merging.hpp"
#include "convert/recognition.hpp"
#include "plan/plan_json.hpp"
#include "plan/questions.hpp"
#include "registry/family.hpp"

namespace weightport {
namespace {

constexpr const char* partial_key = "_partial";

StepRunner runner_of(const Plugin* plugin, const std::string& name) {
  if (plugin == nullptr || plugin->entry->convert == nullptr) {
    fail(Failure::bad_plan, "it is a custom step, but no plugin named {} with a convert function is loaded",
         quote(name));
  }
  return {name, [owner = *plugin](const auto& step, const auto& arguments, auto inputs, DenseTensor& output) {
            call_convert(owner, step, arguments, inputs, output);
          }};
}

// Reads a plan whose expressions may name the tensors of --base, which is opened only then. A saved one may
// name those of the adapters and the averaged models too.
Plan read_with_base(const Planning& planning, const Json& json, const ModelPtr& model,
                    const TensorIndex& inputs, Scope scope, const OpenSubfolder& open = {}) {
  ModelPtr base;
  std::optional<TensorIndex> base_index;
  std::map<std::string, TensorIndex> merged;
  if (scope.unknown == UnknownFields::refuse) {
    for (const auto& [name, input] :
         merged_inputs({.adapters = planning.adapters, .averaged = planning.averaged}))
      merged.try_emplace(name, input->weights.tensors);
  }
  scope.named = [&](const std::string& input) -> const TensorIndex* {
    if (const auto found = merged.find(input); found != merged.end()) return &found->second;
    if (input != "base") return nullptr;
    if (!planning.base) fail(Failure::bad_plan, "it reads a tensor of the base model. Give --base");
    if (!base) {
      base = std::make_shared<const Model>(open_model(planning.request.base, {}));
      base_index.emplace(base->weights.tensors);
    }
    return &*base_index;
  };
  Plan plan = read_plan(json, model, inputs, scope, open);
  plan.base = base;
  for (Plan& output : plan.outputs) output.base = base;
  return plan;
}

// A plugin's words, with each name in quotes as the input has it.
std::string in_inputs_names(std::string_view message, const TensorIndex& index) {
  std::string text;
  while (!message.empty()) {
    const std::string_view piece = message.substr(0, message.find('\''));
    const TensorIndex::Entry* entry = text.empty() ? nullptr : index.find(piece);
    const Tensor* source = entry == nullptr ? nullptr : entry->value().source;
    text +=
        source == nullptr ? std::string(piece) : escape(source->name.substr(index.removed_prefix().size()));
    text += message.substr(piece.size(), 1);
    message.remove_prefix(std::min(piece.size() + 1, message.size()));
  }
  return text;
}

// JSON would hand over other bytes than those that the file has.
Json whole_value(const std::string& key, const TypedValue& typed) {
  Json value = typed.value();
  for (const Json& item : value) {
    if (item.is_string() && !is_utf8(item.get_ref<const std::string&>()))
      fail(Failure::unsupported, "{} holds {}, which is not UTF-8", quote(key),
           quote(item.get<std::string>()));
  }
  return value;
}

class HopPlanner {
 public:
  HopPlanner(Planning& planning, ModelPtr model, Configs& configs)
      : planning_(planning), model_(std::move(model)), configs_(configs) {}

  // `plan` is the plan of the stages before, if there is one. Otherwise `inputs` are the tensors.
  Plan plan(std::vector<Hop> hops, const TensorIndex& inputs, std::optional<Plan> plan = {}) {
    // An extension need not know how its owner's layout is configured.
    const std::string target = hops.back().target;
    const Plugin* owner = plugin_of_layout(*planning_.registry, hops.back().plugin->family(), target);
    if (owner != hops.back().plugin) hops.push_back({owner, target, target});
    // Nor how it is checked.
    const std::string source = hops.front().source;
    const Plugin* first = plugin_of_layout(*planning_.registry, owner->family(), source);
    if (first != hops.front().plugin) hops.insert(hops.begin(), {first, source, source});
    last_ = &hops.back();

    for (const Hop& hop : hops)
      plan = plan ? continued(std::move(*plan), hop) : plan_hop(hop, inputs, nullptr);
    if (plan->fixes_types) require_spared(*plan);
    return std::move(*plan);
  }

 private:
  bool spares(const std::string& name) const {
    return is_spared(planning_.request.keep_dtype, planning_.component, name);
  }

  // A plugin that has not asked about an output cannot have spared it.
  void require_spared(const Plan& plan) const {
    for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
      const std::string& name = plan.tensors[i].name;
      if (plan.values[i].source != nullptr || !spares(name) || asked_about_.contains(name)) continue;
      fail(Failure::misfit, "the layout '{}' chooses the type of {} itself, and --keep-dtype cannot spare it",
           last_->target, quote(name));
    }
  }

  Plan continued(Plan first, const Hop& hop) {
    if (!first.needs.empty()) return first;
    if (!first.outputs.empty()) {
      fail(Failure::unsupported, "the layout '{}' is several models, so no route passes through it",
           hop.source);
    }
    if (first.folder && !first.folder->config.is_null()) {
      Json config = first.folder->config;
      // An extension writes only the keys that it knows, so one that is absent does not have its default.
      if (was_extension_) config[partial_key] = true;
      configs_.replace(first.folder->config_file, std::move(config));
    }
    Plan second = plan_hop(hop, TensorIndex(first.tensors, first.values, first.input.removed_prefix), &first);
    if (second.folder && second.folder->config.is_object()) second.folder->config.erase(partial_key);
    return compose(std::move(first), std::move(second));
  }

  Json context_for(const Hop& hop, const Plan* earlier) const {
    Request request = planning_.request;
    request.source = hop.source;
    request.target = hop.target;
    Json context = plugin_context(model_->weights, request);
    if (!planning_.sees_configs) context["values"] = Json::object();
    if (&hop == last_ && request.dtype) context["request"]["dtype"] = name_of(*request.dtype);
    if (&hop == last_ && !request.quantize.empty())
      context["request"]["quantize"] = lower_case(request.quantize);
    if (&hop == last_ && !request.keep_dtype.empty()) context["request"]["keep_dtype"] = true;
    if (earlier == nullptr || earlier->route.source.empty()) return context;
    context["parts"] = 0;
    if (earlier->wrapper) context["values"].update(earlier->wrapper->beside);
    return context;
  }

  Plan plan_hop(const Hop& hop, const TensorIndex& inputs, const Plan* earlier) {
    const Plugin& plugin = *hop.plugin;
    PluginInput shown = show_to_plugins(inputs, context_for(hop, earlier), configs_, Configs::Broken::refuse);
    shown.read_file = [&](const std::string& name, bool in_base) {
      return configs_.read_bytes(name, in_base);
    };
    shown.about_values = [&](const Json& question) -> Json {
      Fields fields(question, Failure::plugin);
      if (fields.text("ask") == "keeps_dtype")
        return {{"keeps_dtype", spares(*asked_about_.insert(fields.text("name")).first)}};
      if (fields.text("ask") == "metadata") {
        const TypedMetadata& entries = model_->weights.typed_metadata;
        const auto found = entries.find(fields.text("key"));
        return {{"metadata", found == entries.end() ? Json() : whole_value(found->first, found->second)}};
      }
      const std::string key = json_text({model_->label(), plugin.name, hop.source, question});
      const auto known = planning_.answers.find(key);
      return known != planning_.answers.end()
                 ? known->second
                 : planning_.answers.emplace(key, answer_about_values(question, inputs)).first->second;
    };
    std::string reply;
    try {
      reply = call_plan(plugin, shown);
    } catch (const Error& error) {
      if (error.kind() != Failure::misfit) throw;
      fail(error.kind(), "{}{}", in_inputs_names(error.what(), inputs),
           is_adapter(*model_) ? "" : advice_for(*model_));
    }
    try {
      const Scope scope{
          .runner = [&](const std::string& /*named*/) { return runner_of(&plugin, plugin.name); }};
      // The text is freed before the plan is built.
      const Json json = plan_json(std::exchange(reply, {}), "its plan", Failure::plugin);
      Plan plan = read_with_base(planning_, json, model_, inputs, scope);
      plan.route = {.source = hop.source, .target = hop.target};
      was_extension_ = plugin_of_layout(*planning_.registry, plugin.family(), hop.target) != &plugin;
      return plan;
    } catch (const Error& error) {
      fail(error.kind(), "the plugin '{}' ({}) returned a bad plan: {}", plugin.name,
           escape(plugin.path.string()), error.what());
    }
  }

  Planning& planning_;
  ModelPtr model_;
  Configs& configs_;
  const Hop* last_ = nullptr;
  std::set<std::string> asked_about_;  // the outputs of which the plugin asked whether they keep their dtype
  bool was_extension_ = false;         // whether the hop before wrote a layout that is another plugin's
};

// What an adapter's plugin sees of a model whose layout is not one that adapters are made for.
Viewer viewer_of(const Planning& planning, const ModelPtr& model, const Configs& configs,
                 const Detection& match) {
  return [&](const TensorIndex& inputs, const std::string& layout) {
    Planning plain = planning;
    plain.request = {.settings = planning.request.settings, .base = planning.request.base};
    Configs own = configs;
    return HopPlanner(plain, model, own)
        .plan(hops_between(*planning.registry, match.family, match.layout, layout), inputs);
  };
}

// The model need be of no family.
Detection match_for_merging(const Planning& planning, const Model& model, Configs& configs) {
  const Survey survey = survey_model(*planning.registry, model, planning.request, configs);
  try {
    return clear_match(*planning.registry, survey, planning.request);
  } catch (const Error&) {
    if (!planning.request.family.empty()) throw;
    return {};
  }
}

Plan plan_format_change(Planning& planning, const ModelPtr& model, Configs& configs) {
  const Request& request = planning.request;
  std::optional<Plan> plain;
  if (request.dequantize || merges(request))
    plain =
        plan_dequantising(model, TensorIndex(model->weights.tensors), configs, request, Unwanted::scaled_fp8);
  Plan plan = plain ? std::move(*plain) : plan_as_is(model);
  if (!planning.averaged.empty()) average_models(plan, planning, configs, Unwanted::scaled_fp8);
  if (!planning.adapters.empty()) {
    const Detection match = match_for_merging(planning, *model, configs);
    merge_adapters(plan, planning, configs, match, viewer_of(planning, model, configs, match));
  }
  for (const auto& entry : model->weights.metadata) {
    if (plan.is_dequantised && entry.first == quantised_layers_key) continue;
    if (const std::string_view use = use_of_metadata(entry.first); !use.empty() && !request.inexact) {
      plan.metadata_needed = {entry.first, text_of("{}, and only --inexact leaves it out", use)};
    }
  }
  return plan;
}

Plan plan_by_family(Planning& planning, const ModelPtr& model, Configs& configs) {
  const Registry& registry = *planning.registry;
  const Request& request = planning.request;
  const TensorIndex inputs = TensorIndex::unwrapped(model->weights.tensors);
  const Survey survey = survey_model(registry, *model, inputs, request, configs);
  const Detection match = recognise(registry, *model, request, survey);
  const std::string target = choose_target(registry, match, request);

  // A layout with quantisations of its own has no place for another's scales.
  const bool quantises =
      !find_layout(*plugin_of_layout(registry, match.family, target), target)->quantizations.empty();
  const Unwanted unwanted = quantises ? Unwanted::fp8 : Unwanted::scaled_fp8;
  std::optional<Plan> before = plan_dequantising(model, inputs, configs, request, unwanted);
  if (!before && merges(request)) before = plan_unchanged(model, inputs);
  if (!planning.averaged.empty()) average_models(*before, planning, configs, unwanted);
  if (!planning.adapters.empty())
    merge_adapters(*before, planning, configs, match, viewer_of(planning, model, configs, match));
  Plan plan =
      HopPlanner(planning, model, configs)
          .plan(hops_between(registry, match.family, match.layout, target), inputs, std::move(before));
  plan.route = {match.family, find_plugin(registry, match.family)->version, match.variant, match.layout,
                target};
  plan.settings = request.settings;
  for (Plan& output : plan.outputs) {
    output.route = plan.route;
    output.settings = plan.settings;
  }
  for (const std::string& fault : survey.faults)
    plan.notes.push_back(fault + ". It had no say in this conversion");
  if (plan.fixes_types) {
    plan.dtype = request.dtype;
    plan.quantize = lower_case(request.quantize);
  } else if (!request.quantize.empty() && plan.needs.empty()) {
    fail(Failure::plugin, "the layout '{}' offers --quantize, and its plugin has not followed it", target);
  }
  return plan;
}

}  // namespace

Plan plan_unchanged(const ModelPtr& model, const TensorIndex& inputs) {
  Plan plan{.model = model, .input = {.removed_prefix = inputs.removed_prefix()}};
  for (const TensorIndex::Entry& entry : inputs.sorted()) {
    plan.tensors.push_back(entry.spec());
    plan.values.push_back(entry.value());
  }
  return plan;
}

Plan plan_model(Planning& planning, const ModelPtr& model) {
  const Request& request = planning.request;
  require_whole(model->weights);
  Configs configs(planning.sees_configs ? model->weights.source : nullptr,
                  planning.sees_configs ? planning.base : nullptr);
  Plan plan = request.target == as_is ? plan_format_change(planning, model, configs)
                                      : plan_by_family(planning, model, configs);
  std::ranges::copy(configs.paths_read(), std::back_inserter(planning.paths_read));
  if (request.dtype && !plan.fixes_types && model->weights.typed_metadata.empty() &&
      is_quantised_by(configs.find("config.json", false, Configs::Broken::skip), plan.tensors)) {
    fail(Failure::misfit,
         "it is quantised, as its config.json says, and a cast would give other values than the model's. Add "
         "--dequantize, or convert without a cast");
  }
  return plan;
}

Plan load_plan(Planning& planning, const ModelPtr& model, const Json& saved) {
  require_whole(model->weights);
  const Scope scope{.unknown = UnknownFields::refuse, .runner = [&](const std::string& name) {
                      return runner_of(find_plugin(*planning.registry, name), name);
                    }};
  const TensorIndex inputs(model->weights.tensors, selection_in(saved, scope.unknown).removed_prefix);
  return read_with_base(planning, saved, model, inputs, scope, [&](const Selection& selection) {
    ModelPtr component = open_subfolder(*model, selection);
    require_whole(component->weights);
    return component;
  });
}

}  // namespace weightport
