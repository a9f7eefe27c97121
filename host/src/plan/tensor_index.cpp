#include "plan/tensor_index.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace weightport {

TensorIndex::TensorIndex(std::span<const Tensor> tensors, std::string removed_prefix)
    : removed_prefix_(std::move(removed_prefix)) {
  sorted_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    if (!tensor.name.starts_with(removed_prefix_)) {
      fail(Failure::bad_plan, "the plan is for names that start with {}, and {} does not",
           quote(removed_prefix_), quote(tensor.name));
    }
    sorted_.push_back(&tensor);
  }
  std::ranges::sort(sorted_, {}, &Tensor::name);
}

const Tensor* TensorIndex::find(std::string_view name) const {
  const auto name_at = [this](const Tensor* tensor) { return this->name(*tensor); };
  const auto found = std::ranges::lower_bound(sorted_, name, {}, name_at);
  return found != sorted_.end() && name_at(*found) == name ? *found : nullptr;
}

std::string training_prefix(std::span<const Tensor> tensors) {
  std::string prefix;
  const auto extend_by = [&](std::string_view wrapper) {
    const bool common = !tensors.empty() && std::ranges::all_of(tensors, [&](const Tensor& tensor) {
      return std::string_view(tensor.name).substr(prefix.size()).starts_with(wrapper);
    });
    if (common) prefix += wrapper;
    return common;
  };
  while (extend_by("module.") || extend_by("_orig_mod.")) {
  }
  return prefix;
}

}  // namespace weightport
