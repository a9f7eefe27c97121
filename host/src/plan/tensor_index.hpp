#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.hpp"

namespace weightport {

// A checkpoint's tensors as a plan names them: sorted, and without a prefix that they all have.
class TensorIndex {
 public:
  // Throws Failure::bad_plan if a name lacks the prefix. The tensors outlive the index.
  explicit TensorIndex(std::span<const Tensor> tensors, std::string removed_prefix = "");

  const std::vector<const Tensor*>& sorted() const { return sorted_; }
  const std::string& removed_prefix() const { return removed_prefix_; }

  // It ends where the full name does, so a NUL follows it.
  std::string_view name(const Tensor& tensor) const {
    return std::string_view(tensor.name).substr(removed_prefix_.size());
  }
  const Tensor* find(std::string_view name) const;

 private:
  std::string removed_prefix_;
  std::vector<const Tensor*> sorted_;
};

// What DataParallel ("module.") and torch.compile ("_orig_mod.") have put before every name, in any order.
std::string training_prefix(std::span<const Tensor> tensors);

}  // namespace weightport
