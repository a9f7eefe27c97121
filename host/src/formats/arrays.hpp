// What the formats share in describing an array.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/tree/graph.hpp"
#include "tensor/tensor.hpp"

namespace weightport {

// A dtype as Python's libraries spell it. A field is empty where the library has no such spelling.
struct DTypeSpelling {
  DType dtype;
  std::string_view name;           // in PyTorch, NumPy and Flax: "float32"
  std::string_view numpy_code;     // "f4"
  std::string_view torch_storage;  // "FloatStorage"
};

const DTypeSpelling& spelling_of(DType dtype);
std::optional<DType> find_dtype_by(std::string_view DTypeSpelling::* field, std::string_view spelling);
// As find_dtype_by, but refuses a dtype that we do not have.
DType require_dtype_by(std::string_view DTypeSpelling::* field, std::string_view spelling);
[[noreturn]] void fail_dtype(std::string_view spelling);

// Whether a NumPy code, without its byte order, is that of text, objects or times, which are not tensors.
bool is_code_of_non_numbers(std::string_view numpy_code);

// Refuses anything but a short sequence of integers. `what` is "shape" or "strides".
Shape integers_of(Value sequence, std::string_view what);

// A nameless tensor, checked against its storage. Strides that never apply are set to row-major ones.
Tensor strided_tensor(DType dtype, const Shape& shape, Shape strides, StoragePtr storage,
                      std::uint64_t offset);

enum class Order : std::uint8_t { row_major, column_major };

// A nameless tensor that fills its storage exactly.
Tensor dense_tensor(DType dtype, const Shape& shape, StoragePtr storage, Order order = Order::row_major);

}  // namespace weightport
