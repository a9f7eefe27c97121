#include "convert/dequantising.hpp"

#include <algorithm>

#include "conventions/scaled_fp8.hpp"
#include "engine/gather.hpp"

namespace weightport {
namespace {

std::string bytes_of_input(const TensorIndex& inputs, const TensorSpec& tensor) {
  std::string text(byte_size(tensor), '\0');
  if (!text.empty())
    gather_range(lower(inputs.find(tensor.name)->value()), 0, std::as_writable_bytes(std::span(text)));
  return text;
}

Expression value_of(const StoredWeight& weight, const std::function<Expression(std::size_t)>& part) {
  using Form = StoredWeight::Form;
  const auto dequantised = [](Expression packed) {
    return made_by("dequantize", Json::object(), std::move(packed));
  };
  switch (weight.form) {
    case Form::plain: break;
    case Form::packed: return dequantised(part(0));
    case Form::scaled:
      return made_by("scale_tiles", {{"tile", *weight.tile}}, part(0),
                     made_by("reshape", {{"shape", *weight.scales}}, part(1)));
    case Form::mxfp4:
      return made_by("permute", {{"axes", {0, 2, 1}}},
                     dequantised(made_by("pack_mxfp4", Json::object(), part(0), part(1))));
    case Form::affine:
      return made_by("dequantize_affine",
                     {{"bits", weight.sizes->at("bits")}, {"group", weight.sizes->at("group_size")}}, part(0),
                     part(1), part(2));
  }
  return part(0);
}

// `tensors` are the inputs in their sorted order.
Plan plan_of_plain(const PlainModel& plain, std::span<const TensorSpec> tensors, const ModelPtr& model,
                   const TensorIndex& inputs) {
  const auto entry_of = [&](const TensorSpec* tensor) { return inputs.sorted()[tensor - tensors.data()]; };
  Plan plan{.model = model,
            .route = {.target = std::string(as_is)},
            .input = model->selection,
            .is_dequantised = true};
  plan.input.removed_prefix = inputs.removed_prefix();
  plan.tensors.reserve(plain.weights.size());
  plan.values.reserve(plain.weights.size());
  for (const StoredWeight& weight : plain.weights) {
    try {
      plan.values.push_back(
          value_of(weight, [&](std::size_t i) { return entry_of(weight.parts.at(i)).value(); }));
    } catch (const Error& error) {
      fail(Failure::misfit, "it cannot be dequantised: in the output {}: {}", quote(weight.name),
           error.what());
    }
    plan.tensors.push_back({weight.name, plan.values.back().dtype, plan.values.back().shape});
  }
  for (const auto& [tensor, reason] : plain.dropped)
    plan.dropped.push_back(
        {entry_of(tensor).info->name.substr(inputs.removed_prefix().size()), std::string(reason)});
  return plan;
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
  std::vector<TensorSpec> tensors;
  tensors.reserve(inputs.sorted().size());
  for (const TensorIndex::Entry& entry : inputs.sorted()) tensors.push_back(entry.spec());
  if (is_scaled) {
    check_scaled_fp8(tensors, has_header ? std::string_view(header->second) : "",
                     [&](const TensorSpec& tensor) { return bytes_of_input(inputs, tensor); });
  }

  // A file with metadata of its own is described by nothing beside it.
  const std::string file = "config.json";
  const bool has_config = model->weights.typed_metadata.empty();
  Json own = has_config ? configs.find(file, false, Configs::Broken::refuse) : Json();
  const Json config = has_config && own.is_null() ? configs.find(file, true, Configs::Broken::refuse) : own;
  const std::optional<PlainModel> plain = plain_model_of(tensors, config, what, is_scaled);
  if (!plain) return std::nullopt;
  if (!is_asked_for && !request.dtype) {
    const TensorSpec* scale = find_quantisation_scale(tensors);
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
  return plan_of_plain(*plain, tensors, model, inputs);
}

bool has_scales(const Plan& plan, Configs& configs) {
  return find_quantisation_scale(plan.tensors) != nullptr ||
         (plan.model->weights.typed_metadata.empty() &&
          is_quantised_by(configs.find("config.json", false, Configs::Broken::skip), plan.tensors));
}

}  // namespace weightport
