#pragma once

#include <cstdint>
#include <utility>

#include "base/storage.hpp"
#include "tensor/spec.hpp"

namespace weightport {

// A strided view of a storage, whose bytes are little-endian values ready to use.
struct Tensor : TensorSpec {
  SharedShape strides;  // in elements, one an axis, none negative; row-major for a packed dtype
  StoragePtr storage;
  std::uint64_t offset = 0;  // of the first element, in bytes
};

// A whole storage as a tensor of bytes, for the engine to stream.
inline Tensor tensor_of_bytes(StoragePtr storage) {
  const auto size = static_cast<std::int64_t>(storage->size());
  return {{.dtype = DType::u8, .shape = {size}}, {1}, std::move(storage)};
}

// A packed tensor as its bytes; any other as it is.
Tensor as_stored(Tensor tensor);

// The bytes from a view's first element to the end of its last; 0 for an empty one.
// Throws where the strides do not go with the shape, or the result overflows.
std::uint64_t reach_of(DType dtype, const Shape& shape, const Shape& strides);

}  // namespace weightport
