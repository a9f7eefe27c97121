// Tensors without values, and the expressions of docs/plans.md over them. An operation that undoes an
// earlier one cancels it, so a route through a hub layout costs no more than a direct one.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/detail/node.hpp>
#include <weightport/sdk/refusal.hpp>

namespace weightport::sdk {

using Shape = std::vector<int64_t>;

// An input tensor, or an expression over some. Cheap to copy.
class Tensor {
 public:
  // These three are the SDK's own.
  explicit Tensor(std::shared_ptr<const detail::Node> node) : node_(std::move(node)) {}
  explicit Tensor(detail::Node node) : node_(detail::finished(std::move(node))) {}
  const std::shared_ptr<const detail::Node>& node() const { return node_; }

  // A temporary gives a copy, so that `for (int64_t size : input.require(name).shape())` is sound.
  const std::string& dtype() const& { return node_->dtype; }
  std::string dtype() const&& { return node_->dtype; }
  const Shape& shape() const& { return node_->shape; }
  Shape shape() const&& { return node_->shape; }
  size_t rank() const { return shape().size(); }

  // Refuses a tensor that has no such axis.
  int64_t size(size_t axis) const;

  // For messages: the input's name for the first tensor that this one is made from.
  std::string name() const;

 private:
  std::shared_ptr<const detail::Node> node_;
};

namespace detail {

Tensor source(std::string name, std::string dtype, Shape shape);
bool is_permutation(Shape axes);

template <class Item>
std::vector<Item> permuted(const std::vector<Item>& items, const Shape& axes) {
  std::vector<Item> out;
  out.reserve(axes.size());
  for (const int64_t axis : axes) out.push_back(items[static_cast<size_t>(axis)]);
  return out;
}

}  // namespace detail

Tensor concat(const std::vector<Tensor>& tensors, size_t axis = 0);

// The range [start, stop) of one axis.
Tensor slice(const Tensor& tensor, size_t axis, int64_t start, int64_t stop);

// Axis i of the result is axis axes[i] of the tensor.
Tensor permute(const Tensor& tensor, const Shape& axes);

inline Tensor transpose(const Tensor& matrix) { return permute(matrix, {1, 0}); }

// One size may be -1, for whatever the others leave.
Tensor reshape(const Tensor& tensor, const Shape& sizes);

// Equal parts of one axis.
std::vector<Tensor> split(const Tensor& tensor, size_t parts, size_t axis = 0);
Tensor swap_halves(const Tensor& tensor, size_t axis = 0);

// A constant. Where it reaches an output, the user is told so, with `reason`.
Tensor fill(std::string dtype, Shape shape, double value = 0, std::string reason = {});

// Between floating-point types.
Tensor cast(const Tensor& tensor, const std::string& dtype);

// The arguments of torch.nn.functional.interpolate.
struct Resize {
  std::array<int64_t, 2> size{};
  std::string mode = "bicubic";
  bool antialias = false;
  std::optional<std::array<double, 2>> scales{};
};

// The last two axes of [N, C, H, W], computed in F32 and given back in the tensor's dtype.
Tensor resize(const Tensor& tensor, const Resize& how);

// What Family::convert computes for `step` from `inputs`.
Tensor custom(std::string_view step, const std::vector<Tensor>& inputs, std::string dtype, Shape shape,
              const Json& arguments = Json::object());

}  // namespace weightport::sdk
