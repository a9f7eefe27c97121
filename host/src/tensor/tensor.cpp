#include "tensor/tensor.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/text.hpp"

namespace weightport {

Tensor as_stored(Tensor tensor) {
  if (!is_packed(tensor.dtype)) return tensor;
  tensor.shape = stored_shape(tensor.dtype, tensor.shape);
  tensor.strides = row_major_strides(tensor.shape);
  tensor.dtype = DType::u8;
  return tensor;
}

std::uint64_t reach_of(DType dtype, const Shape& shape, const Shape& strides) {
  if (strides.size() != shape.size() ||
      std::ranges::any_of(strides, [](auto stride) { return stride < 0; })) {
    fail(Failure::damaged, "the strides {} do not go with the shape {}", shape_text(strides),
         shape_text(shape));
  }
  if (byte_size(dtype, shape) == 0) return 0;
  if (is_packed(dtype)) {
    if (strides != row_major_strides(shape)) fail(Failure::damaged, "{} must be row-major", name_of(dtype));
    return byte_size(dtype, shape);
  }
  std::uint64_t elements = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    elements = checked_add(elements, checked_multiply(shape[axis] - 1, strides[axis]));
  }
  return checked_multiply(elements, element_size(dtype));
}

}  // namespace weightport
