#include "plan/tensor_index.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "conventions/tensor_names.hpp"

namespace weightport {
namespace {

template <class Named>
std::string common_wrappers(std::span<const Named> all) {
  std::string prefix;
  while (!all.empty()) {
    const std::string_view wrapper =
        leading_wrapper(std::string_view(all.front().name).substr(prefix.size()));
    const auto has_it = [&](const Named& each) {
      return std::string_view(each.name).substr(prefix.size()).starts_with(wrapper);
    };
    if (wrapper.empty() || !std::ranges::all_of(all, has_it)) break;
    prefix += wrapper;
  }
  return prefix;
}

}  // namespace

TensorIndex::TensorIndex(std::span<const Tensor> tensors, std::string removed_prefix)
    : removed_prefix_(std::move(removed_prefix)) {
  sorted_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    if (!tensor.name.starts_with(removed_prefix_)) {
      fail(Failure::bad_plan, "the plan is for names that start with {}, and {} does not",
           quote(removed_prefix_), quote(tensor.name));
    }
    sorted_.push_back({std::string_view(tensor.name).substr(removed_prefix_.size()), &tensor});
  }
  sort();
}

TensorIndex::TensorIndex(std::span<const TensorSpec> outputs, std::span<const Expression> values,
                         std::string removed_prefix)
    : removed_prefix_(std::move(removed_prefix)) {
  sorted_.reserve(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    sorted_.push_back({outputs[i].name, &outputs[i], &values[i]});
  sort();
}

TensorIndex TensorIndex::unwrapped(std::span<const Tensor> tensors) {
  TensorIndex index(tensors);
  index.unwrap();
  return index;
}

TensorIndex TensorIndex::unwrapped_under(std::string_view prefix) const {
  TensorIndex index;
  for (auto entry = std::ranges::lower_bound(sorted_, prefix, {}, &Entry::name);
       entry != sorted_.end() && entry->name.starts_with(prefix); ++entry) {
    index.sorted_.emplace_back(*entry).name.remove_prefix(prefix.size());
  }
  index.unwrap();
  return index;
}

// Names mostly come in long sorted runs, which merging takes in few comparisons.
void TensorIndex::sort() { std::ranges::stable_sort(sorted_, {}, &Entry::name); }

void TensorIndex::unwrap() {
  removed_prefix_ = common_wrappers<Entry>(sorted_);
  for (Entry& entry : sorted_) {
    entry.name.remove_prefix(removed_prefix_.size());
    if (auto plain = without_inner_wrappers(entry.name))
      entry.name = new_names_.emplace_back(std::move(*plain));
  }
  if (new_names_.empty()) return;
  sort();
  // Two tensors that would share a name are two models' or a copy, and a plugin must see both.
  if (std::ranges::adjacent_find(sorted_, {}, &Entry::name) == sorted_.end()) return;
  for (Entry& entry : sorted_) entry.name = std::string_view(entry.info->name).substr(removed_prefix_.size());
  sort();
}

const TensorIndex::Entry* TensorIndex::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(sorted_, name, {}, &Entry::name);
  return found != sorted_.end() && found->name == name ? &*found : nullptr;
}

std::string training_prefix(std::span<const Tensor> tensors) { return common_wrappers(tensors); }

}  // namespace weightport
