#include "convert/types.hpp"

#include <algorithm>

#include "base/pattern.hpp"
#include "convert/merging.hpp"
#include "convert/values.hpp"
#include "remote/inputs.hpp"

namespace weightport {
namespace {

bool is_narrowed_from(const Expression& value, const std::string& source) {
  bool is_narrowed = false;
  bool reads_it = false;
  for_each_node(value, [&](const Expression& node) {
    is_narrowed = is_narrowed || is_cast(node) || is_packed(node.dtype) || node.dtype == DType::u32;
    reads_it = reads_it || (node.source != nullptr && node.source->name == source);
  });
  return is_narrowed && reads_it;
}

// A quantised matrix may be several outputs, and is spared under the name of its codes.
bool is_scale_of_codes(const Expression& value) {
  const Expression& inner = is_cast(value) ? value.operands.front() : value;
  return inner.operation && inner.operation->name() == "quantize_affine" && inner.dtype != DType::u32;
}

// A plugin fills a constant in its neighbours' dtype, which would round it before the cast does.
void round_constants_once(Plan& plan) {
  for (Expression& value : plan.values) {
    if (!is_cast(value)) continue;
    Expression constant = {
        .operation = value.operands.front().operation, .dtype = value.dtype, .shape = value.shape};
    if (constant.operation && constant.operation->name() == "fill") value = std::move(constant);
  }
}

}  // namespace

void settle_types(const Planning& planning, Plan& plan) {
  const Request& request = planning.request;
  const auto settle = [&](Plan& each) {
    each.adapters = planning.adapters;
    each.averaged = planning.averaged;
    each.keep_dtype = request.keep_dtype;
    if (request.dtype && (&each == &plan || !plan.fixes_types))
      about(each.model->label(), [&] { cast_outputs(each, *request.dtype); });
    round_merges_once(each);
    round_constants_once(each);
  };
  settle(plan);
  std::ranges::for_each(plan.outputs, settle);
}

void check_spared(const Request& request, Plan& plan) {
  const std::vector<const Plan*> plans = plans_with_tensors(plan);
  for (const std::string& pattern : request.keep_dtype) {
    const auto has_match = [&](const Plan* each) {
      return std::ranges::any_of(each->tensors, [&](const TensorSpec& tensor) {
        return is_spared({&pattern, 1}, each->name, tensor.name);
      });
    };
    if (std::ranges::any_of(plans, has_match)) continue;
    fail(Failure::misfit, "--keep-dtype {} matches no tensor of the output. {}; 'weightport plan' lists them",
         quote(pattern), pattern_advice);
  }
  if (!request.keep_dtype.empty() && !request.dtype && std::ranges::none_of(plans, &Plan::fixes_types))
    plan.warnings.emplace_back("--keep-dtype has no effect: nothing is cast or quantised");
}

std::vector<std::string> spared_names(const Plan& plan) {
  std::vector<std::string> names;
  for (const TensorSpec& tensor : plan.tensors) {
    if (is_spared(plan.keep_dtype, plan.name, tensor.name)) names.push_back(tensor.name);
  }
  return names;
}

std::optional<DType> dtype_for_spared(const Plan& plan) {
  if (plan.keep_dtype.empty() || plan.fixes_types) return std::nullopt;
  std::vector<Expression> spared;
  std::optional<DType> cast;
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    const TensorSpec& tensor = plan.tensors[i];
    if (!is_floating(tensor.dtype) || is_eight_bits(tensor.dtype)) continue;
    if (is_spared(plan.keep_dtype, plan.name, tensor.name)) {
      spared.push_back(plan.values[i]);
    } else {
      cast = tensor.dtype;
    }
  }
  if (spared.empty() || (cast && cast != DType::f16)) return std::nullopt;
  if (!cast) {
    const DType own = spared.front().dtype;
    const bool is_alone = std::ranges::count(spared, own, &Expression::dtype) == std::ssize(spared);
    return is_alone && is_requestable(own) ? own : DType::f32;
  }
  download_files(plan.model->weights.files, {});
  Workers workers(usable_cores(), {});
  if (std::ranges::all_of(statistics_of(spared, workers), fits_f16)) return std::nullopt;
  return DType::f32;
}

Error with_way_out(const Overflow& overflow, const Plan& plan) {
  constexpr std::size_t most_named = 6;
  std::vector<std::string> names;
  for (const Plan* each : plans_with_tensors(plan)) {
    for (std::size_t i = 0; i < each->tensors.size(); ++i) {
      const std::string& name = each->tensors[i].name;
      if (is_narrowed_from(each->values[i], overflow.tensor()) && !is_scale_of_codes(each->values[i]) &&
          !is_spared(each->keep_dtype, each->name, name))
        names.push_back(each->name.empty() ? name : each->name + "/" + name);
    }
  }
  if (names.empty()) return overflow;
  std::string flags;
  for (const std::string& name : std::span(names).first(std::min(names.size(), most_named)))
    flags += " --keep-dtype " + quote(name);
  return {overflow.kind(), text_of("{}\n  To leave its dtype as it is, give{}{}", overflow.what(), flags,
                                   names.size() > most_named ? " and so on, or one pattern with *" : "")};
}

}  // namespace weightport
