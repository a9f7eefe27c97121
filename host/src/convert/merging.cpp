#include "convert/merging.hpp"

#include <algorithm>
#include <cmath>

#include "conventions/vocabulary.hpp"
#include "convert/changes.hpp"
#include "convert/dequantising.hpp"
#include "convert/recognition.hpp"
#include "engine/compare.hpp"
#include "plan/expression_json.hpp"
#include "plan/questions.hpp"
#include "registry/family.hpp"

namespace weightport {
namespace {

// A model as an adapter's plugin is shown it.
struct ShownBase {
  const std::vector<TensorSpec>& tensors;
  std::vector<Expression> values;
  Configs configs;
  std::string family;
  std::string layout;
};

// What one or more adapters do. The plan has only what they say beside their tensors.
struct Merged {
  Changes changes;
  Plan said;

  // With any of these keys, the changes only reshape the model, which also gains `added`.
  Json config = Json::object();
  std::map<std::string, Expression> added;
};

void add_new(std::vector<std::string>& sentences, const std::vector<std::string>& more,
             const std::string& lead) {
  for (const std::string& sentence : more) {
    if (std::ranges::count(sentences, lead + sentence) == 0) sentences.push_back(lead + sentence);
  }
}

void add_what_is_said(Plan& plan, const Plan& said, const std::string& lead = "") {
  add_new(plan.inexact, said.inexact, lead);
  add_new(plan.warnings, said.warnings, lead);
  add_new(plan.notes, said.notes, lead);
  add_new(plan.settable, said.settable, "");
  for (const Reasoned& need : said.needs) plan.needs.push_back({need.name, lead + need.reason});
  plan.metadata.insert(said.metadata.begin(), said.metadata.end());
}

void add_options_of(const Plugin& plugin, Plan& plan) {
  for (const PluginOption& option : plugin.options) plan.settable.push_back(option.name);
}

// One call of a plugin, about one adapter and one base (docs/abi.md).
class MergeCall {
 public:
  MergeCall(Planning& planning, const Adapter& adapter, ShownBase& base)
      : planning_(planning),
        adapter_(adapter),
        base_(base),
        inputs_(TensorIndex::unwrapped(adapter.model->weights.tensors)),
        base_index_(TensorIndex(base.tensors, base.values, "").unwrapped_under("")),
        scope_{
            .named = [this](const std::string& input) { return input == "base" ? &base_index_ : nullptr; }} {}

  Merged ask(const Plugin& plugin) {
    Configs configs(planning_.sees_configs ? adapter_.model->weights.source : nullptr, nullptr);
    PluginInput shown = show_to_plugins(inputs_, context(), configs, Configs::Broken::refuse);
    shown.about_files = [&](const Json& question) {
      if (Fields(question, Failure::plugin).text_or("in", "") != "base")
        return configs.answer(question, Configs::Broken::refuse);
      Json of_model = question;
      of_model["in"] = "input";
      const Json answer = base_.configs.answer(of_model, Configs::Broken::refuse);
      return answer.at("json").is_null() ? base_.configs.answer(question, Configs::Broken::refuse) : answer;
    };
    shown.read_file = [&](const std::string& name, bool in_base) {
      return (in_base ? base_.configs : configs).read_bytes(name, false);
    };
    shown.about_values = [&](const Json& question) { return answer_about_values(question, inputs_, scope_); };
    const std::string reply = call_plan(plugin, shown);
    std::ranges::copy(configs.paths_read(), std::back_inserter(planning_.paths_read));
    try {
      Merged merged = read(parse_json(reply, "it", Failure::plugin));
      add_options_of(plugin, merged.said);
      return merged;
    } catch (const Error& error) {
      fail(Failure::plugin, "the plugin '{}' ({}) returned a bad merge: {}", plugin.name,
           escape(plugin.path.string()), error.what());
    }
  }

 private:
  Json context() const {
    Json all = plugin_context(adapter_.model->weights, {.settings = planning_.request.settings});
    Json& merge = all["merge"] = {{"scale", adapter_.scale},
                                  {"family", base_.family},
                                  {"layout", base_.layout},
                                  {"component", planning_.component},
                                  {"components", planning_.components}};
    for (const TensorIndex::Entry& entry : base_index_.sorted()) {
      merge["tensors"].push_back(
          {{"name", entry.name}, {"dtype", name_of(entry.info->dtype)}, {"shape", entry.info->shape}});
    }
    return all;
  }

  Merged read(const Json& reply) const {
    Fields fields(reply, Failure::plugin);
    Merged merged{.said = {.inexact = fields.texts("inexact"),
                           .warnings = fields.texts("warnings"),
                           .notes = fields.texts("notes")}};
    for (const Json& item : fields.list("needs")) {
      Fields need(item, Failure::plugin);
      merged.said.needs.push_back({need.text("setting"), need.text_or("reason", "")});
    }
    for (const std::string& key : fields.texts("stale_metadata")) merged.said.metadata[key] = nullptr;
    for (const auto& [key, value] : fields.object("config")) merged.config[key] = value;
    const bool reshapes = !merged.config.empty();
    ExpressionReader reader(inputs_, scope_);
    for (const bool is_delta : {false, true}) {
      if (is_delta && reshapes) break;
      for (const auto& [name, json] : fields.object(is_delta ? "deltas" : "replacements")) {
        const TensorIndex::Entry* entry = base_index_.find(name);
        Expression value = reader.read(json);
        if (reshapes && entry == nullptr) {
          merged.added.emplace(name, std::move(value));
          continue;
        }
        if (entry == nullptr || (!reshapes && entry->info->shape != value.shape))
          fail(Failure::plugin, "the base has no {} of shape {}", quote(name), shape_text(value.shape));
        Change& change = merged.changes[entry->info - base_.tensors.data()];
        if (is_delta) {
          change.deltas.push_back(std::move(value));
        } else {
          change.replacement = std::move(value);
        }
      }
    }
    return merged;
  }

  Planning& planning_;
  const Adapter& adapter_;
  ShownBase& base_;
  TensorIndex inputs_;
  TensorIndex base_index_;
  Scope scope_;
};

// The first plugin that takes the adapter has it.
Merged merge_one(Planning& planning, const Adapter& adapter, ShownBase& base) {
  MergeCall call(planning, adapter, base);
  std::string refusal;
  for (const Plugin& plugin : planning.registry->plugins) {
    if (plugin.merges_into.empty()) continue;
    try {
      return call.ask(plugin);
    } catch (const Error& error) {
      if (error.kind() != Failure::misfit) throw;
      refusal += text_of("{}{}", refusal.empty() ? "" : "\n  ", error.what());
    }
  }
  if (refusal.empty())
    fail(Failure::unknown_family, "no plugin reads adapters{}", search_account(*planning.registry));
  fail(Failure::misfit, "cannot merge {}: {}", escape(without_credentials(adapter.source)), refusal);
}

void join_change(Change& all, Change one, const std::string& name) {
  std::ranges::move(one.deltas, std::back_inserter(all.deltas));
  if (!one.replacement) return;
  const auto as_floats = [](const Expression& value) {
    return is_floating(value.dtype) ? cast_expression(value, DType::f32) : value;
  };
  if (Workers workers(0, {});
      all.replacement && !is_identical(as_floats(*all.replacement), as_floats(*one.replacement), workers)) {
    fail(Failure::misfit, "two adapters each have a whole {} of their own, and only one can take its place",
         quote(name));
  }
  all.replacement = std::move(one.replacement);
}

Merged merge_each(Planning& planning, ShownBase& base) {
  Merged all;
  for (const Adapter& adapter : planning.adapters) {
    Merged one = merge_one(planning, adapter, base);
    if (!one.config.empty()) return one;
    add_what_is_said(
        all.said, one.said,
        planning.adapters.size() > 1 ? text_of("adapter {}: ", &adapter - planning.adapters.data() + 1) : "");
    for (auto& [place, change] : one.changes)
      join_change(all.changes[place], std::move(change), base.tensors[place].name);
  }
  return all;
}

Merged merge_all(Planning& planning, ShownBase base) {
  Merged all = merge_each(planning, base);
  // A delta may be computed from the weight, which is by then the replacement.
  bool is_outdated = false;
  for (const auto& [place, change] : all.changes) {
    if (!change.replacement || change.deltas.empty()) continue;
    base.values[place] = changed({}, {.replacement = change.replacement}, base.tensors[place].dtype);
    is_outdated = true;
  }
  if (!is_outdated) return all;
  for (auto& [place, change] : merge_each(planning, base).changes)
    all.changes[place].deltas = std::move(change.deltas);
  return all;
}

// The model never leaves its layout: the deltas are brought to it, back along the route to theirs.
Merged merge_in_any_layout(const Plan& plan, Planning& planning, const Configs& configs,
                           const Detection& match, const Viewer& viewer) {
  const auto merge_as_it_is = [&] {
    return merge_all(planning, {plan.tensors, plan.values, configs, match.family, match.layout});
  };
  const std::string layout = layout_for_adapters(*planning.registry, match);
  if (layout.empty()) return merge_as_it_is();

  std::vector<TensorSpec> tensors = plan.tensors;
  std::vector<Expression> values;
  values.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    tensors[i].dtype = values.emplace_back(as_numbers(plan.values[i])).dtype;
  Plan view;
  Merged merged;
  try {
    view = viewer(TensorIndex(tensors, values, "").unwrapped_under(""), layout);
    if (!view.needs.empty()) return {.said = {.needs = view.needs}};
    ShownBase base{view.tensors, view.values, configs, match.family, layout};
    if (view.folder && view.folder->config.is_object())
      base.configs.replace(view.folder->config_file, view.folder->config);
    merged = merge_all(planning, std::move(base));
  } catch (const Error& error) {
    if (error.kind() != Failure::misfit) throw;
    // It may have been trained on the model as it is.
    try {
      return merge_as_it_is();
    } catch (const Error&) {
      throw error;
    }
  }
  if (!merged.config.empty()) {
    fail(
        Failure::misfit,
        "with the adapter it is another model, whose {} differs. Convert it with --target {}, and merge into "
        "that",
        quote(merged.config.begin().key()), layout);
  }
  merged.changes = pulled_back(std::move(merged.changes), view, values);
  add_options_of(*plugin_of_layout(*planning.registry, match.family, match.layout), merged.said);
  add_new(merged.said.settable, view.settable, "");
  if (view.folder) add_new(merged.said.settable, view.folder->settable, "");
  return merged;
}

// Makes the model the one that an adapter was trained on.
void reshape_model(Merged merged, Plan& plan, Configs& configs, const Request& request) {
  const Json before = configs.find("config.json", false, Configs::Broken::refuse);
  if (!before.is_object())
    fail(Failure::misfit, "the adapter changes its configuration. Put its config.json beside the weights");
  Json config = before;
  for (const auto& [key, value] : merged.config.items()) {
    config[key] = value;
    if (value.is_null()) config.erase(key);
  }
  configs.replace("config.json", config);
  plan.folder = PlannedFolder{.weights = "model.safetensors", .config = std::move(config)};
  if (FileSourcePtr folder = folder_of_new_tokenizer(plan, before))
    configs.replace_tokenizer(std::move(folder));

  for (const auto& [place, change] : merged.changes) {
    if (change.replacement) plan.tensors[place].shape = change.replacement->shape;
  }
  apply_changes(std::move(merged.changes), plan, request);
  for (auto& [name, value] : merged.added) {
    plan.tensors.push_back({.name = name, .dtype = value.dtype, .shape = value.shape});
    plan.values.push_back(std::move(value));
  }
  add_what_is_said(plan, merged.said);
}

}  // namespace

void open_adapters(Planning& planning, const Monitor& monitor) {
  for (const auto& [source, scale] : planning.request.lora) {
    if (!std::isfinite(static_cast<float>(scale)))
      fail(Failure::usage, "--lora takes a scale such as 0.8, not {}", scale);
    auto model = std::make_shared<const Model>(open_model(source, {.monitor = monitor}));
    about(model->label(), [&] { require_whole(model->weights); });
    std::ranges::copy(paths_read(model->weights), std::back_inserter(planning.paths_read));
    planning.adapters.push_back({source, scale, std::move(model)});
  }
}

std::string layout_for_adapters(const Registry& registry, const Detection& match) {
  std::string other;
  for (const Plugin& plugin : registry.plugins) {
    for (const std::string& layout : plugin.merges_into) {
      if (layout == match.layout) return "";
      if (other.empty() && plugin_of_layout(registry, match.family, layout) != nullptr) other = layout;
    }
  }
  return other;
}

void merge_adapters(Plan& plan, Planning& planning, Configs& configs, const Detection& match,
                    const Viewer& viewer) {
  const bool is_quantised = has_scales(plan, configs);
  const char* advice = "it is quantised, and an adapter is added to plain weights. Add --dequantize";
  plan.adapters = planning.adapters;
  Merged merged;
  try {
    merged = merge_in_any_layout(plan, planning, configs, match, viewer);
    for (std::size_t count = 0; !merged.config.empty(); ++count) {
      if (count == planning.adapters.size())
        fail(Failure::misfit, "the adapters disagree on its {}", quote(merged.config.begin().key()));
      reshape_model(std::move(merged), plan, configs, planning.request);
      merged = merge_in_any_layout(plan, planning, configs, match, viewer);
    }
  } catch (const Error& error) {
    // Its codes have other names and shapes than its weights.
    if (!is_quantised || error.kind() != Failure::misfit) throw;
    fail(Failure::misfit, "{}", advice);
  }
  if (is_quantised && !merged.changes.empty()) fail(Failure::misfit, "{}", advice);
  add_what_is_said(plan, merged.said);
  if (plan.needs.empty()) apply_changes(std::move(merged.changes), plan, planning.request);
}

FileSourcePtr folder_of_new_tokenizer(const Plan& plan, const Json& own_config) {
  const std::int64_t before = vocabulary_size(own_config);
  const std::int64_t after = plan.folder ? vocabulary_size(plan.folder->config) : 0;
  if (before == 0 || after == 0 || before == after) return nullptr;
  for (const Adapter& adapter : plan.adapters) {
    const Weights& weights = adapter.model->weights;
    const bool has_its_size = std::ranges::any_of(weights.tensors, [&](const Tensor& tensor) {
      return !tensor.shape.empty() && tensor.shape[0] == after;
    });
    if (has_its_size && weights.source && weights.source->has("tokenizer_config.json")) return weights.source;
  }
  return nullptr;
}

bool is_merged(const Expression& value, const Plan& plan) {
  const auto is_read = [&](const auto& input) { return reads(value, *input.model); };
  return std::ranges::any_of(plan.adapters, is_read) || std::ranges::any_of(plan.averaged, is_read);
}

std::size_t count_merged(const Plan& plan, const Adapter& adapter) {
  std::size_t count = 0;
  for (const Plan* each : plans_with_tensors(plan))
    count += std::ranges::count_if(each->values,
                                   [&](const Expression& value) { return reads(value, *adapter.model); });
  return count;
}

void refuse_idle_adapters(const Plan& plan) {
  for (const Adapter& adapter : plan.adapters) {
    if (count_merged(plan, adapter) > 0) continue;
    std::vector<std::string> reasons;
    for (const Plan* each : plans_with_tensors(plan)) add_new(reasons, each->warnings, "");
    std::string text;
    for (const std::string& reason : reasons) text += "\n  " + escape(reason);
    fail(Failure::misfit, "{} would change none of its tensors{}",
         escape(without_credentials(adapter.source)), text);
  }
}

}  // namespace weightport
