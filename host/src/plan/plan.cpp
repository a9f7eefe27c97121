#include "plan/plan.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/error.hpp"

namespace weightport {
namespace {

bool is_fp8(DType dtype) { return is_float8(dtype); }

// A tensor that fp8 weights must be multiplied by. Without it they are not the model's values.
const TensorInfo* find_fp8_scale(const std::vector<TensorInfo>& tensors) {
  std::unordered_set<std::string_view> fp8_names;
  for (const TensorInfo& tensor : tensors) {
    if (is_fp8(tensor.dtype)) fp8_names.insert(tensor.name);
  }
  if (fp8_names.empty()) return nullptr;
  for (const TensorInfo& tensor : tensors) {
    const std::size_t leaf_start = tensor.name.find_last_of("./") + 1;
    const std::string_view leaf = std::string_view(tensor.name).substr(leaf_start);
    const auto says = [&](std::string_view word) { return leaf.find(word) != std::string_view::npos; };
    if (says("weight_scale") || says("scale_weight")) return &tensor;
    if (says("scale") && !is_fp8(tensor.dtype) &&
        fp8_names.contains(tensor.name.substr(0, leaf_start) + "weight")) {
      return &tensor;
    }
  }
  return nullptr;
}

constexpr std::array dtype_keys{"dtype", "torch_dtype"};

std::string_view torch_name_of(DType dtype) {
  if (dtype == DType::f16) return "float16";
  return dtype == DType::bf16 ? "bfloat16" : "float32";
}

}  // namespace

Plan plan_as_is(std::span<const Tensor> inputs) {
  Plan plan{.route = {.target = std::string(as_is)}};
  plan.tensors.assign(inputs.begin(), inputs.end());
  plan.values.reserve(inputs.size());
  for (const Tensor& tensor : inputs) plan.values.push_back(source_of(tensor));
  return plan;
}

void cast_outputs(Plan& plan, DType dtype) {
  if (const TensorInfo* scale = find_fp8_scale(plan.tensors)) {
    fail(Failure::misfit,
         "its fp8 tensors come with scales, such as {}, and a cast would give other values than the "
         "model's. Convert without a cast",
         quote(scale->name));
  }
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    TensorInfo& tensor = plan.tensors[i];
    if (!is_floating(tensor.dtype) || tensor.dtype == dtype) continue;
    tensor.dtype = dtype;
    Expression cast{op::Cast{}, dtype, tensor.shape};
    cast.operands.push_back(std::move(plan.values[i]));
    plan.values[i] = std::move(cast);
  }
  for (const char* key : dtype_keys) {
    if (plan.folder && plan.folder->config.contains(key)) plan.folder->config[key] = torch_name_of(dtype);
  }
}

bool is_dtype_key(std::string_view key) { return std::ranges::find(dtype_keys, key) != dtype_keys.end(); }

void set_config_dtype(std::string& config, DType dtype) {
  for (const char* name : dtype_keys) {
    const std::string key = text_of(R"("{}")", name);
    for (std::size_t at = 0; (at = config.find(key, at)) != std::string::npos;) {
      at = std::min(config.find_first_not_of(": \t\r\n", at + key.size()), config.size());
      for (const DType old : {DType::f32, DType::f16, DType::bf16}) {
        const std::string value = text_of(R"("{}")", torch_name_of(old));
        if (config.compare(at, value.size(), value) == 0)
          config.replace(at + 1, value.size() - 2, torch_name_of(dtype));
      }
    }
  }
}

}  // namespace weightport
