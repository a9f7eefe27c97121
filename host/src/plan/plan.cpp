#include "plan/plan.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include "base/error.hpp"
#include "base/pattern.hpp"
#include "conventions/model_folders.hpp"
#include "conventions/quantisation.hpp"

namespace weightport {
namespace {

template <class Item>
void put_before(std::vector<Item>& list, std::vector<Item>& earlier) {
  list.insert(list.begin(), std::make_move_iterator(earlier.begin()), std::make_move_iterator(earlier.end()));
}

void put_new_before(std::vector<std::string>& sentences, std::vector<std::string>& earlier) {
  const std::unordered_set<std::string> said(sentences.begin(), sentences.end());
  std::erase_if(earlier, [&](const std::string& sentence) { return said.contains(sentence); });
  put_before(sentences, earlier);
}

// A later hop would take the gap that these leave in a configuration for a default.
void add_needs(std::vector<Reasoned>& needs, const std::vector<Reasoned>& earlier) {
  for (const Reasoned& need : earlier) {
    if (std::ranges::count(needs, need.name, &Reasoned::name) == 0) needs.push_back(need);
  }
}

}  // namespace

std::vector<const Plan*> plans_with_tensors(const Plan& plan) {
  std::vector<const Plan*> plans;
  if (!plan.tensors.empty()) plans.push_back(&plan);
  for (const Plan& output : plan.outputs) plans.push_back(&output);
  return plans;
}

std::vector<Expression> sources_of(std::span<const Tensor> tensors) {
  std::vector<Expression> values;
  values.reserve(tensors.size());
  for (const Tensor& tensor : tensors) values.push_back(source_of(tensor));
  return values;
}

std::vector<std::pair<std::string, const Model*>> merged_inputs(const Plan& plan) {
  std::vector<std::pair<std::string, const Model*>> inputs;
  const auto add = [&](std::string_view kind, const auto& list) {
    for (std::size_t i = 0; i < list.size(); ++i)
      inputs.emplace_back(text_of("{}{}", kind, i), list[i].model.get());
  };
  add(adapter_input, plan.adapters);
  add("average.", plan.averaged);
  return inputs;
}

bool holds(const Model& model, const Tensor& tensor) {
  const std::span own(model.weights.tensors);
  return !std::less()(&tensor, own.data()) && std::less()(&tensor, own.data() + own.size());
}

bool reads(const Expression& value, const Model& model) {
  if (value.source != nullptr) return holds(model, *value.source);
  return std::ranges::any_of(value.operands,
                             [&](const Expression& operand) { return reads(operand, model); });
}

Plan plan_as_is(std::shared_ptr<const Model> model) {
  Plan plan{.model = std::move(model), .route = {.target = std::string(as_is)}};
  const std::vector<Tensor>& inputs = plan.model->weights.tensors;
  plan.input = plan.model->selection;
  plan.tensors.assign(inputs.begin(), inputs.end());
  plan.values = sources_of(inputs);
  return plan;
}

Plan compose(Plan first, Plan second) {
  second.route.source = first.route.source;
  if (!second.base) second.base = first.base;
  if (second.adapters.empty()) second.adapters = std::move(first.adapters);
  put_before(second.dropped, first.dropped);
  put_before(second.needs, first.needs);
  put_new_before(second.settable, first.settable);
  put_new_before(second.inexact, first.inexact);
  put_new_before(second.warnings, first.warnings);
  put_new_before(second.notes, first.notes);
  second.metadata.merge(first.metadata);
  second.is_dequantised = first.is_dequantised;
  if (first.folder && second.wrapper && !second.wrapper->beside.empty())
    add_needs(second.wrapper->needs, first.folder->needs);
  if (first.folder && second.folder && !second.folder->config.is_null())
    add_needs(second.folder->needs, first.folder->needs);
  if (first.folder && second.folder) {
    // The second plugin took these from the first's configuration, as if the input had told them.
    std::erase_if(first.folder->assumed,
                  [&](const Reasoned& assumed) { return !second.folder->config.contains(assumed.name); });
    put_before(second.folder->assumed, first.folder->assumed);
    put_new_before(second.folder->settable, first.folder->settable);
  }
  return second;
}

bool is_spared(std::span<const std::string> patterns, const std::string& component, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return matches_pattern(pattern, name) || (!component.empty() && pattern.find('/') != pattern.npos &&
                                              matches_pattern(pattern, component + "/" + name));
  });
}

void cast_outputs(Plan& plan, DType dtype) {
  if (plan.folder && plan.folder->config.is_object()) set_config_dtype(plan.folder->config, dtype);
  if (plan.fixes_types) return;
  const auto packed = std::ranges::find_if(plan.tensors, is_packed, &TensorSpec::dtype);
  if (packed != plan.tensors.end()) {
    fail(Failure::misfit, "it is quantised: {} is {}. Add --dequantize, or convert without a cast",
         quote(packed->name), name_of(packed->dtype));
  }
  if (const TensorSpec* scale = find_quantisation_scale(plan.tensors)) {
    fail(Failure::misfit,
         "it is quantised: its weights come with scales, such as {}, and a cast would give other values than "
         "the model's. Add --dequantize, or convert without a cast",
         quote(scale->name));
  }
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    TensorSpec& tensor = plan.tensors[i];
    if (!is_floating(tensor.dtype) || tensor.dtype == dtype ||
        is_spared(plan.keep_dtype, plan.name, tensor.name))
      continue;
    tensor.dtype = dtype;
    plan.values[i] = cast_expression(std::move(plan.values[i]), dtype);
  }
}

}  // namespace weightport
