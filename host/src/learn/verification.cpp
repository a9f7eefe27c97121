#include "learn/verification.hpp"

#include <set>
#include <unordered_map>

#include "convert/planning.hpp"
#include "engine/compare.hpp"
#include "engine/stream.hpp"
#include "output/write.hpp"
#include "registry/recipe.hpp"

namespace weightport::learning {
namespace {

// Under the names that the rules were learnt from, whatever wrappers the rest would have in common.
ModelPtr explained_part(const Model& model, const std::vector<Item>& items) {
  Model part{.path = model.path, .weights = {.format = model.weights.format}};
  for (const Item& item : items) {
    if (item.fate != Fate::unexplained) part.weights.tensors.emplace_back(*item.source).name = item.name;
  }
  return std::make_shared<const Model>(std::move(part));
}

void compare_with(const Plan& plan, const std::vector<Item>& items, Verdict& verdict, Workers& workers) {
  std::unordered_map<std::string_view, const Item*> expected;
  for (const Item& item : items) {
    if (item.fate == Fate::linked || item.fate == Fate::tied) expected.emplace(item.name, &item);
  }
  std::vector<Expression> ours;
  std::vector<Expression> theirs;
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    const TensorSpec& made = plan.tensors[i];
    const auto found = expected.extract(made.name);
    if (!found || found.mapped()->source->shape != made.shape)
      fail(Failure::misfit, "it makes {} {}, which the other file lacks", quote(made.name),
           shape_text(made.shape));
    const Item& item = *found.mapped();
    ours.push_back(plan.values[i]);
    theirs.push_back(source_of(*item.source));
    if (made.dtype == item.source->dtype) continue;
    if (!is_floating(made.dtype) || !is_floating(item.source->dtype))
      fail(Failure::misfit, "{} has another dtype in the other file", quote(made.name));
    const DType precision = item.print.dtype;
    verdict.precision = precision;
    for (Expression* value : {&ours.back(), &theirs.back()}) {
      if (value->dtype != precision) *value = cast_expression(std::move(*value), precision);
    }
  }
  if (!expected.empty()) fail(Failure::misfit, "it does not make {}", quote(expected.begin()->first));

  workers.begin("compare", total_bytes(ours));
  const std::vector<Discrepancy> errors = compare_values(ours, theirs, {}, workers);
  std::vector<std::string> different;
  for (std::size_t i = 0; i < errors.size(); ++i) {
    if (errors[i].elements > 0) different.push_back(plan.tensors[i].name);
  }
  if (!different.empty()) fail(Failure::misfit, "it gives other values for {}", quote_some(different));
  verdict.compared += ours.size();
}

}  // namespace

Verdict verify_recipe(const std::string& recipe, const BySide<ModelPtr>& models, const Pair& pair,
                      Workers& workers) {
  Verdict verdict;
  for (const std::size_t side : {hub, port}) {
    std::vector<Expression> values;
    values.reserve(pair.items[side].size());
    for (const Item& item : pair.items[side]) values.push_back(source_of(*item.source));
    check_input(models[side]->weights.files, values, workers);
  }
  try {
    const Plugin plugin = describe_plugin({}, load_recipe(recipe));
    if (const std::string fault = recipe_fault(*plugin.entry); !fault.empty())
      fail(Failure::plugin, "{}", fault);
    const auto registry = std::make_shared<const Registry>(Registry{.plugins = {plugin}});
    for (const std::size_t side : {hub, port}) {
      Planning planning{.registry = registry, .sees_configs = false};
      planning.request.family = plugin.name;
      planning.request.source = plugin.layouts[side].name;
      planning.request.target = plugin.layouts[1 - side].name;
      const Plan plan = plan_model(planning, explained_part(*models[side], pair.items[side]));
      compare_with(plan, pair.items[1 - side], verdict, workers);
    }
  } catch (const Error& error) {
    if (error.kind() != Failure::misfit && error.kind() != Failure::plugin) throw;
    fail(Failure::misfit, "no recipe was written, since the one that was learnt fails on this pair: {}",
         error.what());
  }
  for (const ModelPtr& model : models) check_input(model->weights.files, {}, workers);
  return verdict;
}

}  // namespace weightport::learning
