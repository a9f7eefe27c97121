#include <weightport/sdk/arithmetic.hpp>

namespace weightport::sdk {
namespace {

Tensor computed(std::string_view op, const std::vector<Tensor>& operands, std::string dtype, Shape shape,
                Json fields = Json::object()) {
  detail::Node node;
  node.op = op;
  node.dtype = std::move(dtype);
  node.shape = std::move(shape);
  node.fields = std::make_shared<const Json>(std::move(fields));
  for (const Tensor& operand : operands) node.operands.push_back(operand.node());
  return Tensor(std::move(node));
}

Tensor floating(const Tensor& tensor) {
  cast(tensor, "F32");  // which refuses any other
  return tensor;
}

Tensor pairwise(std::string_view op, const Tensor& a, const Tensor& b) {
  Shape shape = a.rank() >= b.rank() ? a.shape() : b.shape();
  const Shape& other = a.rank() >= b.rank() ? b.shape() : a.shape();
  for (size_t axis = 0; axis < other.size(); ++axis) {
    int64_t& size = shape[shape.size() - other.size() + axis];
    if (size == 1) size = other[axis];
    if (other[axis] != 1 && other[axis] != size)
      refuse(quote(a.name()), " has shape ", a.shape(), ", which does not go with ", b.shape());
  }
  return computed(op, {floating(a), floating(b)}, "F32", std::move(shape));
}

Shape in_groups_of(const Tensor& tensor, int64_t group) {
  if (group < 1 || tensor.rank() == 0 || tensor.shape().back() % group != 0)
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", whose rows are no multiple of ", group);
  Shape shape = tensor.shape();
  shape.back() /= group;
  return shape;
}

}  // namespace

Tensor literal(const std::vector<float>& values, Shape shape) {
  if (std::ssize(values) != detail::element_count(shape))
    detail::misuse(values.size(), " values do not fill ", shape);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    refuse("its settings give a value that is not finite");
  Json fields{{"shape", shape}, {"values", values}};
  return computed("literal", {}, "F32", std::move(shape), std::move(fields));
}

Tensor add(const Tensor& a, const Tensor& b) { return pairwise("add", a, b); }

Tensor multiply(const Tensor& a, const Tensor& b) { return pairwise("multiply", a, b); }

Tensor divide(const Tensor& a, const Tensor& b) { return pairwise("divide", a, b); }

Tensor exp(const Tensor& tensor) { return computed("exp", {floating(tensor)}, "F32", tensor.shape()); }

Tensor sqrt(const Tensor& tensor) { return computed("sqrt", {floating(tensor)}, "F32", tensor.shape()); }

Tensor sum(const Tensor& tensor, size_t axis) {
  tensor.size(axis);  // which refuses an axis that it lacks
  Shape shape = tensor.shape();
  shape[axis] = 1;
  return computed("sum", {floating(tensor)}, "F32", std::move(shape), {{"axis", axis}});
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.rank() != 2 || b.rank() != 2 || a.size(1) != b.size(0)) {
    refuse(quote(a.name()), " ", a.shape(), " and ", quote(b.name()), " ", b.shape(),
           " are not matrices that can be multiplied");
  }
  return computed("matmul", {floating(a), floating(b)}, "F32", {a.size(0), b.size(1)});
}

bool is_packed(std::string_view dtype) {
  return dtype.find('Q') != std::string_view::npos || dtype.ends_with("FP4") || dtype == "F4" ||
         dtype.starts_with("F6_");
}

Tensor quantize(const Tensor& tensor, const std::string& dtype) {
  in_groups_of(tensor, dtype.ends_with("_K") ? 256 : 32);
  return computed("quantize", {floating(tensor)}, dtype, tensor.shape(), {{"dtype", dtype}});
}

Tensor dequantize(const Tensor& tensor) {
  return is_packed(tensor.dtype()) ? computed("dequantize", {tensor}, "F32", tensor.shape()) : tensor;
}

Tensor pack_mxfp4(const Tensor& codes, const Tensor& scales) {
  Shape shape = scales.shape();
  shape.push_back(16);
  if (codes.dtype() != "U8" || scales.dtype() != "U8" || scales.rank() == 0 || codes.shape() != shape) {
    refuse(quote(codes.name()), " (", codes.dtype(), " ", codes.shape(), ") and ", quote(scales.name()), " (",
           scales.dtype(), " ", scales.shape(), ") are not MXFP4's U8 blocks and scales");
  }
  shape.pop_back();
  shape.back() *= 32;
  return computed("pack_mxfp4", {codes, scales}, "MXFP4", std::move(shape));
}

AffineTensors quantize_affine(const Tensor& tensor, int64_t bits, int64_t group) {
  const Shape groups = in_groups_of(tensor, group);
  Shape words = tensor.shape();
  words.back() = words.back() / 32 * bits;
  const auto result = [&](const char* name, const char* dtype, const Shape& shape) {
    return computed("quantize_affine", {floating(tensor)}, dtype, shape,
                    {{"bits", bits}, {"group", group}, {"result", name}});
  };
  return {result("codes", "U32", words), result("scales", "F32", groups), result("biases", "F32", groups)};
}

}  // namespace weightport::sdk
