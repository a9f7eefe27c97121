// Tensors without values, and the expressions of docs/plans.md over them. An operation that undoes an
// earlier one cancels it, so a route through a hub layout costs no more than a direct one.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/detail/node.hpp>
#include <weightport/sdk/refusal.hpp>

namespace weightport::sdk {

using Json = nlohmann::json;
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
  int64_t size(size_t axis) const {
    if (axis >= rank()) refuse(quote(name()), " has shape ", shape(), ", with no axis ", axis);
    return shape()[axis];
  }

  // For messages: the input's name for the first tensor that this one is made from.
  std::string name() const {
    for (const detail::Node* leaf : detail::leaves_of(*node_)) {
      if (leaf->op == "source") return leaf->name;
    }
    return "(a constant)";
  }

 private:
  std::shared_ptr<const detail::Node> node_;
};

namespace detail {

inline std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline Tensor source(std::string name, std::string dtype, Shape shape) {
  Node node;
  node.op = "source";
  node.fields = R"("name":)" + json_string(name);
  node.name = std::move(name);
  node.dtype = std::move(dtype);
  node.shape = std::move(shape);
  return Tensor(std::move(node));
}

inline Node unary(std::string_view op, const Tensor& operand, Shape shape, std::string fields) {
  Node node;
  node.op = op;
  node.dtype = operand.dtype();
  node.shape = std::move(shape);
  node.operands = {operand.node()};
  node.fields = std::move(fields);
  return node;
}

inline Tensor operand_of(const Tensor& tensor) { return Tensor(tensor.node()->operands.front()); }

inline bool is_permutation(Shape axes) {
  std::sort(axes.begin(), axes.end());
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] != static_cast<int64_t>(i)) return false;
  }
  return true;
}

template <class Item>
std::vector<Item> permuted(const std::vector<Item>& items, const Shape& axes) {
  std::vector<Item> out;
  out.reserve(axes.size());
  for (const int64_t axis : axes) out.push_back(items[static_cast<size_t>(axis)]);
  return out;
}

}  // namespace detail

inline Tensor concat(const std::vector<Tensor>& tensors, size_t axis = 0);

// The range [start, stop) of one axis.
inline Tensor slice(const Tensor& tensor, size_t axis, int64_t start, int64_t stop) {
  if (start < 0 || start > stop || stop > tensor.size(axis)) {
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", with no range ", start, " to ", stop,
           " on axis ", axis);
  }
  if (stop - start == tensor.size(axis)) return tensor;
  const detail::Node& inner = *tensor.node();
  if (inner.op == "slice" && inner.axis == axis) {
    return slice(detail::operand_of(tensor), axis, inner.start + start, inner.start + stop);
  }
  if (inner.op == "concat" && inner.axis == axis && start < stop) {
    std::vector<Tensor> overlaps;
    int64_t offset = 0;
    for (const auto& part : inner.operands) {
      const int64_t from = std::max<int64_t>(start - offset, 0);
      const int64_t to = std::min(stop - offset, part->shape[axis]);
      if (from < to) overlaps.push_back(slice(Tensor(part), axis, from, to));
      offset += part->shape[axis];
    }
    return concat(overlaps, axis);
  }
  detail::Node node = detail::unary("slice", tensor, tensor.shape(),
                                    sentence(R"("axis":)", axis, R"(,"start":)", start, R"(,"stop":)", stop));
  node.shape[axis] = stop - start;
  node.axis = axis;
  node.start = start;
  return Tensor(std::move(node));
}

namespace detail {

// The one slice that `a` followed by `b` makes, if they are neighbours in one tensor.
inline std::optional<Tensor> rejoined(const Node& a, const Node& b, size_t axis) {
  if (a.op != "slice" || b.op != "slice" || a.axis != axis || b.axis != axis ||
      !identical(*a.operands.front(), *b.operands.front()) || a.start + a.shape[axis] != b.start) {
    return std::nullopt;
  }
  return slice(Tensor(a.operands.front()), axis, a.start, b.start + b.shape[axis]);
}

inline void check_joinable(const Tensor& first, const Tensor& next, size_t axis) {
  Shape expected = first.shape();
  expected[axis] = next.size(axis);
  if (next.dtype() != first.dtype() || next.shape() != expected) {
    refuse(quote(next.name()), " (", next.dtype(), " ", next.shape(), ") cannot be joined to ",
           quote(first.name()), " (", first.dtype(), " ", first.shape(), ") on axis ", axis);
  }
}

}  // namespace detail

inline Tensor concat(const std::vector<Tensor>& tensors, size_t axis) {
  if (tensors.empty()) detail::misuse("concat needs at least one tensor");
  detail::Node node =
      detail::unary("concat", tensors.front(), tensors.front().shape(), sentence(R"("axis":)", axis));
  node.axis = axis;
  node.operands.clear();
  int64_t length = 0;
  for (const Tensor& tensor : tensors) {
    if (__builtin_add_overflow(length, tensor.size(axis), &length)) {
      refuse(quote(tensor.name()), " is too long to be joined");
    }
    detail::check_joinable(tensors.front(), tensor, axis);
    const auto whole =
        node.operands.empty() ? std::nullopt : detail::rejoined(*node.operands.back(), *tensor.node(), axis);
    if (whole) node.operands.pop_back();
    node.operands.push_back(whole.value_or(tensor).node());
  }
  if (node.operands.size() == 1) return Tensor(node.operands.front());
  node.shape[axis] = length;
  return Tensor(std::move(node));
}

// Axis i of the result is axis axes[i] of the tensor.
inline Tensor permute(const Tensor& tensor, const Shape& axes) {
  if (!detail::is_permutation(axes)) detail::misuse(axes, " is not a permutation");
  if (axes.size() != tensor.rank()) {
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", but ", axes.size(), " axes were expected");
  }
  if (std::is_sorted(axes.begin(), axes.end())) return tensor;
  if (tensor.node()->op == "permute") {
    return permute(detail::operand_of(tensor), detail::permuted(tensor.node()->axes, axes));
  }
  detail::Node node =
      detail::unary("permute", tensor, detail::permuted(tensor.shape(), axes), sentence(R"("axes":)", axes));
  node.axes = axes;
  return Tensor(std::move(node));
}

inline Tensor transpose(const Tensor& matrix) { return permute(matrix, {1, 0}); }

// One size may be -1, for whatever the others leave.
inline Tensor reshape(const Tensor& tensor, const Shape& sizes) {
  const int64_t elements = detail::element_count(tensor.shape());
  Shape shape = sizes;
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    *open = 1;
    *open = elements / std::max<int64_t>(detail::element_count(shape), 1);
  }
  if (detail::element_count(shape) != elements) {
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", which cannot become ", sizes);
  }
  if (shape == tensor.shape()) return tensor;
  if (tensor.node()->op == "reshape") return reshape(detail::operand_of(tensor), shape);
  return Tensor(detail::unary("reshape", tensor, shape, sentence(R"("shape":)", shape)));
}

// Equal parts of one axis.
inline std::vector<Tensor> split(const Tensor& tensor, size_t parts, size_t axis = 0) {
  const auto count = static_cast<int64_t>(parts);
  if (count == 0 || tensor.size(axis) % count != 0) {
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", whose axis ", axis,
           " does not split into ", parts, " equal parts");
  }
  const int64_t length = tensor.size(axis) / count;
  std::vector<Tensor> out;
  out.reserve(parts);
  for (int64_t i = 0; i < count; ++i) out.push_back(slice(tensor, axis, i * length, (i + 1) * length));
  return out;
}

inline Tensor swap_halves(const Tensor& tensor, size_t axis = 0) {
  const std::vector<Tensor> halves = split(tensor, 2, axis);
  return concat({halves[1], halves[0]}, axis);
}

// A constant. Where it reaches an output, the user is told so, with `reason`.
inline Tensor fill(std::string dtype, Shape shape, double value = 0, std::string reason = {}) {
  if (!std::isfinite(value)) detail::misuse("a fill needs a finite value, not ", value);
  detail::Node node;
  node.op = "fill";
  node.fields = sentence(R"("dtype":)", detail::json_string(dtype), R"(,"shape":)", shape, R"(,"value":)",
                         detail::json_text(value));
  node.dtype = std::move(dtype);
  node.shape = std::move(shape);
  node.value = value;
  node.reason = std::move(reason);
  return Tensor(std::move(node));
}

// Between floating-point types.
inline Tensor cast(const Tensor& tensor, const std::string& dtype) {
  if (dtype == tensor.dtype()) return tensor;
  if (!tensor.dtype().starts_with("F") && tensor.dtype() != "BF16") {
    refuse(quote(tensor.name()), " is ", tensor.dtype(), ", but a floating-point type was expected");
  }
  detail::Node node =
      detail::unary("cast", tensor, tensor.shape(), R"("dtype":)" + detail::json_string(dtype));
  node.dtype = dtype;
  return Tensor(std::move(node));
}

// The arguments of torch.nn.functional.interpolate.
struct Resize {
  std::array<int64_t, 2> size{};
  std::string mode = "bicubic";
  bool antialias = false;
  std::optional<std::array<double, 2>> scales{};
};

// The last two axes of [N, C, H, W], computed in F32 and given back in the tensor's dtype.
inline Tensor resize(const Tensor& tensor, const Resize& how) {
  if (tensor.rank() != 4) refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", not [N, C, H, W]");
  std::string fields =
      sentence(R"("size":)", Shape{how.size[0], how.size[1]}, R"(,"mode":)", detail::json_string(how.mode),
               R"(,"antialias":)", how.antialias ? "true" : "false");
  if (how.scales) fields += sentence(R"(,"scales":[)", (*how.scales)[0], ",", (*how.scales)[1], "]");
  const Shape shape{tensor.size(0), tensor.size(1), how.size[0], how.size[1]};
  return cast(Tensor(detail::unary("resize", cast(tensor, "F32"), shape, std::move(fields))), tensor.dtype());
}

// What Family::convert computes for `step` from `inputs`.
inline Tensor custom(std::string_view step, const std::vector<Tensor>& inputs, std::string dtype, Shape shape,
                     const Json& arguments = Json::object()) {
  detail::Node node;
  node.op = "custom";
  node.fields =
      sentence(R"("step":)", detail::json_string(step), R"(,"arguments":)", detail::json_text(arguments),
               R"(,"dtype":)", detail::json_string(dtype), R"(,"shape":)", shape);
  node.dtype = std::move(dtype);
  node.shape = std::move(shape);
  for (const Tensor& input : inputs) node.operands.push_back(input.node());
  return Tensor(std::move(node));
}

}  // namespace weightport::sdk
