#pragma once

#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/expression.hpp"

namespace weightport {

// The tensors that a plan may read, sorted by the names that it knows them by. They outlive the index.
class TensorIndex {
 public:
  struct Entry {
    std::string_view name;  // a NUL follows it
    const TensorSpec* info = nullptr;
    const Expression* made = nullptr;  // by an earlier plan; otherwise `info` is an input's Tensor

    // Under this name.
    TensorSpec spec() const {
      return {info->name == name ? info->name : SharedName(name), info->dtype, info->shape};
    }
    Expression value() const {
      return made != nullptr ? *made : source_of(static_cast<const Tensor&>(*info));
    }
  };

  // Without a prefix that all have. Throws Failure::bad_plan if one lacks it.
  explicit TensorIndex(std::span<const Tensor> tensors, std::string removed_prefix = "");
  // The outputs of an earlier plan, which removed that prefix from its own input's names.
  TensorIndex(std::span<const TensorSpec> outputs, std::span<const Expression> values,
              std::string removed_prefix);
  TensorIndex(TensorIndex&&) noexcept = default;
  TensorIndex& operator=(TensorIndex&&) noexcept = default;

  // As a family sees them: without what training wrappers have put before every name, or inside any.
  static TensorIndex unwrapped(std::span<const Tensor> tensors);
  // The same for the names that start with `prefix`, without it.
  TensorIndex unwrapped_under(std::string_view prefix) const;

  const std::vector<Entry>& sorted() const { return sorted_; }
  const std::string& removed_prefix() const { return removed_prefix_; }
  const Entry* find(std::string_view name) const;

 private:
  TensorIndex() = default;
  void sort();
  void unwrap();

  std::string removed_prefix_;
  std::vector<Entry> sorted_;
  std::deque<std::string> new_names_;
};

// What DataParallel ("module."), torch.compile and the like have put before every name, in any order.
std::string training_prefix(std::span<const Tensor> tensors);

}  // namespace weightport
