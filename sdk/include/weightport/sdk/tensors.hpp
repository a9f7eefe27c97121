#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <weightport/sdk/tensor.hpp>

namespace weightport::sdk {
namespace detail {
class Translator;
struct PlanWriter;
}  // namespace detail

// Tensors by name, and the reasons for which input tensors were left out on the way to them.
class Tensors {
 public:
  // Pairs of name and tensor, sorted by name.
  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }
  size_t size() const { return tensors_.size(); }

  bool contains(std::string_view name) const { return tensors_.contains(name); }

  std::optional<Tensor> find(std::string_view name) const;
  Tensor require(std::string_view name) const;

  // Refuses a name that is taken.
  void add(const std::string& name, const Tensor& tensor);

  // Adds or replaces.
  void set(const std::string& name, const Tensor& tensor) { tensors_.insert_or_assign(name, tensor); }

  // Does nothing if there is no tensor named `from`.
  void rename(std::string_view from, const std::string& to);

  // Removes the tensor of this name, if there is one, and drops it.
  void drop(std::string_view name, const std::string& reason);

  // The plan lists each input of `tensor` as dropped for this reason, unless some output uses it after all.
  void drop(const Tensor& tensor, const std::string& reason);

 private:
  friend class detail::Translator;
  friend struct detail::PlanWriter;

  // The same reasons and no tensors: where a further renaming starts.
  Tensors emptied() const;

  std::map<std::string, Tensor, std::less<>> tensors_;
  std::map<std::string, std::string, std::less<>> reasons_;  // by the input's names
};

}  // namespace weightport::sdk
