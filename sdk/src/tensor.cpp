#include <span>
#include <weightport/sdk/arithmetic.hpp>

#include "concat_parts.hpp"

namespace weightport::sdk {

namespace detail {
namespace {

Node unary(std::string_view op, const Tensor& operand, Shape shape) {
  Node node;
  node.op = op;
  node.dtype = operand.dtype();
  node.shape = std::move(shape);
  node.operands = {operand.node()};
  return node;
}

Tensor operand_of(const Tensor& tensor) { return Tensor(tensor.node()->operands.front()); }

// The one slice that `a` followed by `b` makes, if they are neighbours in one tensor.
std::optional<Tensor> rejoined(const Node& a, const Node& b, size_t axis) {
  if (a.op != "slice" || b.op != "slice" || a.axis != axis || b.axis != axis ||
      !identical(*a.operands.front(), *b.operands.front()) || a.start + a.shape[axis] != b.start) {
    return std::nullopt;
  }
  return slice(Tensor(a.operands.front()), axis, a.start, b.start + b.shape[axis]);
}

void check_joinable(const Tensor& first, const Tensor& next, size_t axis) {
  Shape expected = first.shape();
  expected[axis] = next.size(axis);
  if (next.dtype() != first.dtype() || next.shape() != expected) {
    refuse(quote(next.name()), " (", next.dtype(), " ", next.shape(), ") cannot be joined to ",
           quote(first.name()), " (", first.dtype(), " ", first.shape(), ") on axis ", axis);
  }
}

bool only_adds_leading_axis(const Node& node) {
  return node.op == "reshape" && !node.shape.empty() && node.shape.front() == 1 &&
         std::ranges::equal(std::span(node.shape).subspan(1), node.operands.front()->shape);
}

bool lacks_leading_axis(const Node& node, const Node& operand) {
  return node.op == "concat" && operand.shape.size() < node.shape.size();
}

}  // namespace

Tensor as_given_to(const Node& node, const std::shared_ptr<const Node>& operand) {
  return lacks_leading_axis(node, *operand) ? as_stack_of_one(Tensor(operand)) : Tensor(operand);
}

int64_t length_in(const Node& concat, const Node& operand) {
  return lacks_leading_axis(concat, operand) ? 1 : operand.shape[concat.axis];
}

Tensor as_stack_of_one(const Tensor& tensor) {
  Shape shape = tensor.shape();
  shape.insert(shape.begin(), 1);
  return reshape(tensor, shape);
}

Tensor source(std::string name, std::string dtype, Shape shape) {
  Node node;
  node.op = "source";
  node.name = std::move(name);
  node.dtype = std::move(dtype);
  node.shape = std::move(shape);
  return Tensor(std::move(node));
}

bool is_permutation(Shape axes) {
  std::sort(axes.begin(), axes.end());
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] != static_cast<int64_t>(i)) return false;
  }
  return true;
}

}  // namespace detail

int64_t Tensor::size(size_t axis) const {
  if (axis >= rank()) refuse(quote(name()), " has shape ", shape(), ", with no axis ", axis);
  return shape()[axis];
}

std::string Tensor::name() const {
  for (const detail::Node* leaf : detail::leaves_of(*node_)) {
    if (leaf->op == "source") return leaf->name;
  }
  return "(a constant)";
}

Tensor slice(const Tensor& tensor, size_t axis, int64_t start, int64_t stop) {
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
      const int64_t length = detail::length_in(inner, *part);
      const int64_t to = std::min(stop - offset, length);
      if (from < to) overlaps.push_back(slice(detail::as_given_to(inner, part), axis, from, to));
      offset += length;
    }
    return concat(overlaps, axis);
  }
  detail::Node node = detail::unary("slice", tensor, tensor.shape());
  node.shape[axis] = stop - start;
  node.axis = axis;
  node.start = start;
  return Tensor(std::move(node));
}

Tensor concat(const std::vector<Tensor>& tensors, size_t axis) {
  if (tensors.empty()) detail::misuse("concat needs at least one tensor");
  detail::Node node = detail::unary("concat", tensors.front(), tensors.front().shape());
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
  for (auto& part : node.operands) {
    if (axis != 0 || !detail::only_adds_leading_axis(*part)) continue;
    part = std::shared_ptr(part->operands.front());
    ++node.terms;  // it is written with its reshape
  }
  return Tensor(std::move(node));
}

Tensor permute(const Tensor& tensor, const Shape& axes) {
  if (!detail::is_permutation(axes)) detail::misuse(axes, " is not a permutation");
  if (axes.size() != tensor.rank()) {
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", but ", axes.size(), " axes were expected");
  }
  if (std::is_sorted(axes.begin(), axes.end())) return tensor;
  if (tensor.node()->op == "permute") {
    return permute(detail::operand_of(tensor), detail::permuted(tensor.node()->axes, axes));
  }
  detail::Node node = detail::unary("permute", tensor, detail::permuted(tensor.shape(), axes));
  node.axes = axes;
  return Tensor(std::move(node));
}

Tensor reshape(const Tensor& tensor, const Shape& sizes) {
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
  return Tensor(detail::unary("reshape", tensor, shape));
}

std::vector<Tensor> split(const Tensor& tensor, size_t parts, size_t axis) {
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

Tensor swap_halves(const Tensor& tensor, size_t axis) {
  const std::vector<Tensor> halves = split(tensor, 2, axis);
  return concat({halves[1], halves[0]}, axis);
}

Tensor fill(std::string dtype, Shape shape, double value, std::string reason) {
  if (!std::isfinite(value)) detail::misuse("a fill needs a finite value, not ", value);
  detail::Node node;
  node.op = "fill";
  node.dtype = std::move(dtype);
  node.shape = std::move(shape);
  node.value = value;
  node.reason = std::move(reason);
  return Tensor(std::move(node));
}

Tensor cast(const Tensor& tensor, const std::string& dtype) {
  if (dtype == tensor.dtype()) return tensor;
  if ((!tensor.dtype().starts_with("F") && tensor.dtype() != "BF16") || is_packed(tensor.dtype())) {
    refuse(quote(tensor.name()), " is ", tensor.dtype(), ", but a floating-point type was expected");
  }
  detail::Node node = detail::unary("cast", tensor, tensor.shape());
  node.dtype = dtype;
  return Tensor(std::move(node));
}

Tensor resize(const Tensor& tensor, const Resize& how) {
  if (tensor.rank() != 4) refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", not [N, C, H, W]");
  Json fields = {{"size", how.size}, {"mode", how.mode}, {"antialias", how.antialias}};
  if (how.scales) fields["scales"] = *how.scales;
  detail::Node node = detail::unary("resize", cast(tensor, "F32"),
                                    {tensor.size(0), tensor.size(1), how.size[0], how.size[1]});
  node.fields = std::make_shared<const Json>(std::move(fields));
  return cast(Tensor(std::move(node)), tensor.dtype());
}

Tensor custom(std::string_view step, const std::vector<Tensor>& inputs, std::string dtype, Shape shape,
              const Json& arguments) {
  detail::Node node;
  node.op = "custom";
  node.fields = std::make_shared<const Json>(Json{{"step", step}, {"arguments", arguments}});
  node.dtype = std::move(dtype);
  node.shape = std::move(shape);
  for (const Tensor& input : inputs) node.operands.push_back(input.node());
  return Tensor(std::move(node));
}

}  // namespace weightport::sdk
