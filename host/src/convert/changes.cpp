#include "convert/changes.hpp"

#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "base/error.hpp"
#include "engine/compare.hpp"

namespace weightport {
namespace {

Json arguments_of(const Expression& node) { return Json::parse("{" + node.operation->arguments(node) + "}"); }

// With zeros around it, where the slice has cut something away.
Expression padded(Expression delta, const Expression& slice) {
  const Json arguments = arguments_of(slice);
  const std::size_t axis = arguments.at("axis");
  const Json along{{"axis", axis}};
  auto zeros = [axis, shape = *delta.shape, dtype = delta.dtype](std::int64_t length) mutable {
    shape[axis] = length;
    return made_by("fill", {{"dtype", name_of(dtype)}, {"shape", shape}});
  };
  return made_by("concat", along, zeros(arguments.at("start")), std::move(delta),
                 zeros(slice.operands[0].shape[axis] - arguments.at("stop").get<std::int64_t>()));
}

// An expression is copied into those that use it, but keeps its operation.
const void* identity_of(const Expression& value) {
  return value.source != nullptr ? static_cast<const void*>(value.source) : value.operation.get();
}

class Puller {
 public:
  explicit Puller(std::span<const Expression> inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) places_.emplace(identity_of(inputs[i]), i);
  }

  // Whether it could be done. Each step undoes one of `view`'s.
  bool pull(const Expression& view, Expression change, bool is_delta, const Expression* output) {
    if (const auto place = places_.find(identity_of(view)); place != places_.end())
      return land(place->second, std::move(change), is_delta, output);
    if (view.operands.empty()) return false;
    const std::string_view step = view.operation->name();
    const Expression& operand = view.operands.front();
    if (step == "concat") return pull_apart(view, change, is_delta, output);
    if (step == "slice") return is_delta && pull(operand, padded(std::move(change), view), true, nullptr);
    if (step == "reshape") {
      change = made_by(step, {{"shape", operand.shape}}, std::move(change));
    } else if (step == "permute") {
      const Shape axes = arguments_of(view).at("axes");
      Shape back(axes.size());
      for (std::size_t i = 0; i < axes.size(); ++i) back[axes[i]] = static_cast<std::int64_t>(i);
      change = made_by(step, {{"axes", back}}, std::move(change));
    } else if (step != "cast") {
      return false;
    }
    return pull(operand, std::move(change), is_delta, output);
  }

  Changes changes() && { return std::move(changes_); }

 private:
  bool pull_apart(const Expression& concat, const Expression& change, bool is_delta,
                  const Expression* output) {
    const std::size_t axis = arguments_of(concat).at("axis");
    std::int64_t start = 0;
    for (const Expression& part : concat.operands) {
      const Json range{{"axis", axis}, {"start", start}, {"stop", start + part.shape[axis]}};
      if (!pull(part, made_by("slice", range, change), is_delta, output)) return false;
      start += part.shape[axis];
    }
    return true;
  }

  // `output` is null if it has only a part of that input. Two that have all of it would change it twice.
  bool land(std::size_t place, Expression change, bool is_delta, const Expression* output) {
    if (output != nullptr && owners_.emplace(place, output).first->second != output) return false;
    if (is_delta) {
      changes_[place].deltas.push_back(std::move(change));
    } else {
      changes_[place].replacement = std::move(change);
    }
    return true;
  }

  std::unordered_map<const void*, std::size_t> places_;
  std::map<std::size_t, const Expression*> owners_;
  Changes changes_;
};

DType merged_dtype(const TensorSpec& tensor, const Change& change, const Request& request) {
  if (is_packed(tensor.dtype)) {
    if (!request.quantize.empty()) return DType::f32;
    fail(Failure::misfit, "it is quantised: {} is {}. To merge into it, add --dequantize or --quantize",
         quote(tensor.name), name_of(tensor.dtype));
  }
  if (is_eight_bits(tensor.dtype)) {
    if (request.dtype) return *request.dtype;
    fail(Failure::misfit, "{} is {}, which would round most of an adapter away. Add --dtype bf16 or --half",
         quote(tensor.name), name_of(tensor.dtype));
  }
  const bool is_whole_alone = change.deltas.empty() && change.replacement->dtype == tensor.dtype;
  if (!is_floating(tensor.dtype) && !is_whole_alone)
    fail(Failure::misfit, "an adapter changes {}, which is {}", quote(tensor.name), name_of(tensor.dtype));
  return tensor.dtype;
}

// Places in a plan that are one tensor of the input under two names, and of which some are changed.
std::vector<std::pair<std::size_t, std::size_t>> twins_among(const Changes& changes, const Plan& plan) {
  std::map<std::tuple<const Storage*, std::uint64_t, DType, Shape, Shape>, std::size_t> first_places;
  std::vector<std::pair<std::size_t, std::size_t>> twins;
  const bool are_parted = plan.folder && plan.folder->config.is_object() &&
                          plan.folder->config.value("tie_word_embeddings", Json()) == false;
  for (std::size_t i = 0; !are_parted && !changes.empty() && i < plan.values.size(); ++i) {
    const Tensor* own = plan.values[i].source;
    if (own == nullptr) continue;
    const auto [first, is_new] =
        first_places.try_emplace({own->storage.get(), own->offset, own->dtype, own->shape, own->strides}, i);
    if (!is_new && (changes.contains(i) || changes.contains(first->second)))
      twins.emplace_back(first->second, i);
  }
  return twins;
}

}  // namespace

Expression changed(Expression value, Change change, DType dtype) {
  Expression sum = change.replacement ? std::move(*change.replacement) : as_numbers(std::move(value));
  for (Expression& delta : change.deltas)
    sum = made_by("add", Json::object(), std::move(sum), std::move(delta));
  return sum.dtype == dtype ? sum : made_by("cast", {{"dtype", name_of(dtype)}}, std::move(sum));
}

void apply_changes(Changes changes, Plan& plan, const Request& request) {
  std::vector<const Tensor*> replaced;
  const auto twins = twins_among(changes, plan);
  bool widens = false;
  for (auto& [place, change] : changes) {
    TensorSpec& tensor = plan.tensors[place];
    Expression& value = plan.values[place];
    if (change.replacement)
      for_each_source(value, [&](const Tensor& source) { replaced.push_back(&source); });
    widens = widens || is_eight_bits(tensor.dtype);
    tensor.dtype = merged_dtype(tensor, change, request);
    // A mean is rounded once, with what is added to it.
    if (!request.average.empty() && is_cast(value)) value = Expression(value.operands.front());
    value = changed(std::move(value), std::move(change), tensor.dtype);
  }
  // A layout may join a changed tensor to one that is not.
  for (std::size_t i = 0; widens && i < plan.tensors.size(); ++i) {
    if (!is_eight_bits(plan.tensors[i].dtype)) continue;
    plan.tensors[i].dtype = *request.dtype;
    plan.values[i] = cast_expression(std::move(plan.values[i]), *request.dtype);
  }
  for (const auto& [place, twin] : twins) {
    if (Workers workers(0, {}); is_identical(plan.values[place], plan.values[twin], workers)) continue;
    fail(Failure::misfit,
         "an adapter changes one of {} and {}, which are tied: the model has one tensor for both",
         quote(plan.tensors[place].name), quote(plan.tensors[twin].name));
  }
  std::unordered_set<const Tensor*> placed;
  for (std::size_t i = 0; !replaced.empty() && i < plan.values.size(); ++i)
    for_each_source(plan.values[i], [&](const Tensor& source) { placed.insert(&source); });
  for (const Tensor* source : replaced) {
    if (holds(*plan.model, *source) && placed.insert(source).second)
      plan.dropped.push_back(
          {source->name.substr(plan.input.removed_prefix.size()), "the adapter has its own"});
  }
}

Changes pulled_back(Changes changes, const Plan& view, std::span<const Expression> inputs) {
  Puller puller(inputs);
  for (auto& [place, change] : changes) {
    const Expression& output = view.values[place];
    // Model-parallel parts each have a copy of some tensors, and the view shows the first alone.
    bool is_done =
        !change.replacement || (view.model->weights.parts == 0 &&
                                puller.pull(output, std::move(*change.replacement), false, &output));
    for (Expression& delta : change.deltas)
      is_done = is_done && puller.pull(output, std::move(delta), true, &output);
    if (is_done) continue;
    fail(
        Failure::misfit,
        "an adapter changes {}, which this layout holds in another form. Convert the model with --target {}, "
        "and merge into that",
        quote(view.tensors[place].name), view.route.target);
  }
  return std::move(puller).changes();
}

}  // namespace weightport
