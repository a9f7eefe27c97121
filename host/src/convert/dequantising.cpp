#include "convert/dequantising.hpp"

#include <algorithm>

#include "conventions/scaled_fp8.hpp"
#include "engine/gather.hpp"
#include "plan/plan_json.hpp"

namespace weightport {
namespace {

std::string bytes_of_input(const TensorIndex& inputs, const TensorInfo& tensor) {
  std::string text(byte_size(tensor), '\0');
  if (!text.empty())
    gather_range(lower(inputs.find(tensor.name)->value()), 0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace

std::optional<Plan> plan_dequantising(const ModelPtr& model, const TensorIndex& inputs, Configs& configs,
                                      const Request& request, Unwanted unwanted) {
  const auto header = model->weights.metadata.find(std::string(quantised_layers_key));
  const bool has_header = header != model->weights.metadata.end();
  const bool is_scaled =
      has_header || std::ranges::any_of(inputs.sorted(), tells_of_scaled_fp8, &TensorIndex::Entry::name);
  const bool is_asked_for = request.dequantize || unwanted == Unwanted::fp8;
  const Dequantise what = request.dequantize ? Dequantise::all : Dequantise::fp8;
  const auto is_candidate = [&](const Tensor& tensor) { return may_be_quantised(tensor.dtype, what); };
  if (!is_scaled && (!is_asked_for || std::ranges::none_of(model->weights.tensors, is_candidate)))
    return std::nullopt;
  std::vector<TensorInfo> tensors;
  tensors.reserve(inputs.sorted().size());
  for (const TensorIndex::Entry& entry : inputs.sorted()) tensors.emplace_back(*entry.info).name = entry.name;
  if (is_scaled) {
    check_scaled_fp8(tensors, has_header ? std::string_view(header->second) : "",
                     [&](const TensorInfo& tensor) { return bytes_of_input(inputs, tensor); });
  }

  // A file with metadata of its own is described by nothing beside it.
  const std::string file = "config.json";
  const bool has_config = model->weights.typed_metadata.empty();
  Json own = has_config ? configs.find(file, false, Configs::Broken::refuse) : Json();
  const Json json = dequantising_plan(
      tensors, has_config && own.is_null() ? configs.find(file, true, Configs::Broken::refuse) : own, what,
      is_scaled);
  if (json.is_null()) return std::nullopt;
  if (!is_asked_for && !request.dtype) {
    const TensorInfo* scale = find_quantisation_scale(tensors);
    fail(
        Failure::misfit,
        "its weights are scaled FP8, and must be multiplied by their scales{}. Give the type of the products "
        "with --dtype bf16, f16 or f32",
        scale == nullptr ? "" : ", such as " + quote(scale->name));
  }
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

bool has_scales(const Plan& plan, Configs& configs) {
  return find_quantisation_scale(plan.tensors) != nullptr ||
         (plan.model->weights.typed_metadata.empty() &&
          is_quantised_by(configs.find("config.json", false, Configs::Broken::skip), plan.tensors));
}

}  // namespace weightport
