#include <weightport/sdk/tensors.hpp>

namespace weightport::sdk {

std::optional<Tensor> Tensors::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? std::nullopt : std::optional(found->second);
}

Tensor Tensors::require(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse(quote(name), " is missing");
  return found->second;
}

void Tensors::add(const std::string& name, const Tensor& tensor) {
  const auto [place, is_new] = tensors_.emplace(name, tensor);
  if (!is_new) {
    refuse(quote(place->second.name()), " and ", quote(tensor.name()), " would both become ", quote(name));
  }
}

void Tensors::rename(std::string_view from, const std::string& to) {
  const auto found = tensors_.find(from);
  if (found != tensors_.end()) add(to, tensors_.extract(found).mapped());
}

void Tensors::drop(std::string_view name, const std::string& reason) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return;
  drop(found->second, reason);
  tensors_.erase(found);
}

void Tensors::drop(const Tensor& tensor, const std::string& reason) {
  for (const detail::Node* leaf : detail::leaves_of(*tensor.node())) {
    if (leaf->op == "source") reasons_.emplace(leaf->name, reason);
  }
}

Tensors Tensors::emptied() const {
  Tensors out;
  out.reasons_ = reasons_;
  return out;
}

}  // namespace weightport::sdk
