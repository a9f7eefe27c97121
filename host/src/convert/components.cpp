#include "convert/components.hpp"

#include <algorithm>
#include <unordered_map>

#include "conventions/model_folders.hpp"
#include "convert/configs.hpp"
#include "engine/gather.hpp"
#include "formats/table.hpp"

namespace weightport {
namespace {

// It is read only where a plugin asks about values.
class BytesOfValue final : public Storage {
 public:
  explicit BytesOfValue(Expression value) : value_(std::move(value)) {}

  std::uint64_t size() const override { return byte_size(value_.dtype, value_.shape); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    gather_range(lower(value_), offset, out);
  }

 private:
  Expression value_;
};

std::map<std::string, std::string> settings_of_component(std::map<std::string, std::string> settings,
                                                         const std::string& name, const Json& usual) {
  const std::string prefix = name + ".";
  for (const auto& [key, text] : std::map(settings)) {
    if (key.starts_with(prefix)) settings[key.substr(prefix.size())] = text;
  }
  for (auto entry = usual.begin(); entry != usual.end(); ++entry)
    settings.try_emplace(entry.key(), entry->is_string() ? entry->get<std::string>() : json_text(*entry));
  return settings;
}

}  // namespace

bool has_weights(const FileSource& pipeline, const std::string& name) {
  return pipeline.has(name) && std::ranges::any_of(pipeline.subfolder(name)->files(), is_weights_file);
}

Plan plan_component(Planning& planning, const ModelPtr& model, const std::string& name,
                    const std::string& target, const Json& usual) {
  Planning own = planning_for_component(planning, name);
  own.request.target = target;
  own.request.settings = settings_of_component(planning.request.settings, name, usual);
  Plan plan = plan_model(own, model);
  planning.paths_read = std::move(own.paths_read);
  planning.answers = std::move(own.answers);

  plan.name = name;
  if (!plan.route.family.empty()) plan.settings = planning.request.settings;
  const auto ask_by_component = [&](std::vector<Reasoned>& needs) {
    for (Reasoned& need : needs) need.name.insert(0, name + ".");
  };
  ask_by_component(plan.needs);
  if (plan.folder) ask_by_component(plan.folder->needs);
  return plan;
}

Plan plan_lone_model(Planning& planning, const ModelPtr& model) {
  Plan plan = plan_model(planning, model);
  if (!planning.base || !planning.base->has(pipeline_index) || !plan.folder ||
      plan.folder->config_file == pipeline_index)
    return plan;
  const std::vector<std::string> names =
      components_of_class(read_config(*planning.base, pipeline_index), plan.folder->config);
  for (const std::string& name : names) {
    Planning own = planning_for_component(planning, name);
    own.component.clear();
    try {
      plan = plan_model(own, model);
    } catch (const Error& error) {
      // Two text encoders may be of one class.
      if (error.kind() == Failure::misfit && name != names.back()) continue;
      throw;
    }
    planning.paths_read = std::move(own.paths_read);
    break;
  }
  return plan;
}

View::View(const Model& whole) : model_(std::make_shared<Model>(Model{.path = whole.path})) {
  model_->weights.format = whole.weights.format;
  // A file's neighbours need not be its models' own.
  if (whole.weights.format == pipeline_format) model_->weights.source = whole.weights.source;
}

void View::add(TensorSpec tensor, Expression value) {
  Tensor& added = model_->weights.tensors.emplace_back(
      value.source != nullptr
          ? *value.source
          : Tensor{{}, row_major_strides(value.shape), std::make_shared<BytesOfValue>(value)});
  static_cast<TensorSpec&>(added) = std::move(tensor);
  values_.push_back(std::move(value));
}

std::vector<std::pair<const Tensor*, std::string>> View::see_through(Plan& plan) const {
  for (Expression& value : plan.values) substitute(value, *model_, values_);
  std::unordered_map<std::string, std::string> reasons;
  for (Reasoned& each : std::exchange(plan.dropped, {}))
    reasons.emplace(plan.input.removed_prefix + each.name, std::move(each.reason));
  std::vector<std::pair<const Tensor*, std::string>> dropped;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const auto reason = reasons.find(model_->weights.tensors[i].name);
    if (reason == reasons.end()) continue;
    for_each_source(values_[i], [&](const Tensor& tensor) { dropped.emplace_back(&tensor, reason->second); });
  }
  return dropped;
}

void substitute(Expression& value, const Model& from, std::span<const Expression> values) {
  if (value.source != nullptr && holds(from, *value.source)) {
    value = values[static_cast<std::size_t>(value.source - from.weights.tensors.data())];
    return;
  }
  if (value.operands.empty()) return;
  for (Expression& operand : value.operands.edit()) substitute(operand, from, values);
}

}  // namespace weightport
