#include "convert/dequantising.hpp"

#include <algorithm>

#include "plan/plan_json.hpp"

namespace weightport {

std::optional<Plan> plan_dequantising(const ModelPtr& model, const TensorIndex& inputs, Configs& configs,
                                      Dequantise what) {
  const auto is_candidate = [&](const Tensor& tensor) { return may_be_quantised(tensor.dtype, what); };
  if (std::ranges::none_of(model->weights.tensors, is_candidate)) return std::nullopt;
  std::vector<TensorInfo> tensors;
  tensors.reserve(inputs.sorted().size());
  for (const TensorIndex::Entry& entry : inputs.sorted()) tensors.emplace_back(*entry.info).name = entry.name;

  // A file with metadata of its own is described by nothing beside it.
  const std::string file = "config.json";
  const bool has_config = model->weights.typed_metadata.empty();
  Json own = has_config ? configs.find(file, false, Configs::Broken::refuse) : Json();
  const Json json = dequantising_plan(
      tensors, has_config && own.is_null() ? configs.find(file, true, Configs::Broken::refuse) : own, what);
  if (json.is_null()) return std::nullopt;
  if (!own.is_null()) {
    forget_quantisation(own);
    configs.replace(file, std::move(own));
  }
  try {
    Plan plan = read_plan(json, model, inputs, {});
    plan.is_dequantised = true;
    return plan;
  } catch (const Error& error) {
    fail(Failure::misfit, "it cannot be dequantised: {}", error.what());
  }
}

}  // namespace weightport
