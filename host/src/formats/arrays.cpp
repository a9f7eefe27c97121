#include "formats/arrays.hpp"

#include <algorithm>
#include <array>

#include "base/checked.hpp"

namespace weightport {
namespace {

// In the order of the enumeration.
constexpr std::array<DTypeSpelling, 19> spellings{{
    {DType::f64, "float64", "f8", "DoubleStorage"},
    {DType::f32, "float32", "f4", "FloatStorage"},
    {DType::f16, "float16", "f2", "HalfStorage"},
    {DType::bf16, "bfloat16", "", "BFloat16Storage"},
    {DType::f8_e4m3, "float8_e4m3fn", "", ""},
    {DType::f8_e5m2, "float8_e5m2", "", ""},
    {DType::c64, "complex64", "c8", "ComplexFloatStorage"},
    {DType::i64, "int64", "i8", "LongStorage"},
    {DType::i32, "int32", "i4", "IntStorage"},
    {DType::i16, "int16", "i2", "ShortStorage"},
    {DType::i8, "int8", "i1", "CharStorage"},
    {DType::u64, "uint64", "u8", ""},
    {DType::u32, "uint32", "u4", ""},
    {DType::u16, "uint16", "u2", ""},
    {DType::u8, "uint8", "u1", "ByteStorage"},
    {DType::boolean, "bool", "b1", "BoolStorage"},
    {DType::f8_e4m3fnuz, "float8_e4m3fnuz", "", ""},
    {DType::f8_e5m2fnuz, "float8_e5m2fnuz", "", ""},
    {DType::f8_e8m0, "float8_e8m0fnu", "", ""},
}};

}  // namespace

const DTypeSpelling& spelling_of(DType dtype) { return spellings.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> find_dtype_by(std::string_view DTypeSpelling::* field, std::string_view spelling) {
  const auto* const found = std::ranges::find(spellings, spelling, field);
  if (spelling.empty() || found == spellings.end()) return std::nullopt;
  return found->dtype;
}

DType require_dtype_by(std::string_view DTypeSpelling::* field, std::string_view spelling) {
  if (const auto dtype = find_dtype_by(field, spelling)) return *dtype;
  if (field == &DTypeSpelling::numpy_code && spelling.starts_with('V')) {
    fail(
        Failure::unsupported,
        "NumPy saved it as raw bytes ({}) and lost its dtype, as it does for bfloat16 and float8. Save it as "
        "float32, or in another format",
        quote(spelling));
  }
  fail_dtype(spelling);
}

void fail_dtype(std::string_view spelling) {
  fail(Failure::unsupported, "its dtype, {}, is not supported. Save it in another dtype", quote(spelling));
}

bool is_code_of_non_numbers(std::string_view numpy_code) { return numpy_code.find_first_of("USaOMm") == 0; }

Shape integers_of(Value sequence, std::string_view what) {
  if (!sequence.is_sequence()) fail(Failure::damaged, "expected a list of integers as its {}", what);
  if (sequence.items().size() > highest_rank) {
    fail(Failure::limit, "it has {} axes; the limit is {}", sequence.items().size(), highest_rank);
  }
  Shape integers;
  integers.reserve(sequence.items().size());
  for (const Value item : sequence.items()) {
    const auto integer = item.integer();
    if (!integer) fail(Failure::damaged, "expected integers below 2^60 as its {}", what);
    integers.push_back(*integer);
  }
  return integers;
}

Tensor strided_tensor(DType dtype, const Shape& shape, Shape strides, StoragePtr storage,
                      std::uint64_t offset) {
  const bool empty = element_count(shape) == 0;
  std::int64_t row_major = 1;
  for (std::size_t axis = std::min(shape.size(), strides.size()); axis-- > 0;) {
    if (empty || shape[axis] == 1) strides[axis] = row_major;
    row_major *= std::max<std::int64_t>(shape[axis], 1);
  }
  const std::uint64_t reach = reach_of(dtype, shape, strides);
  if (!empty && !lies_within(offset, reach, storage->size())) {
    fail(Failure::damaged, "with shape {} and strides {} it ends at byte {} of a storage that has {}",
         shape_text(shape), shape_text(strides), offset + reach, storage->size());
  }
  return {{.dtype = dtype, .shape = shape}, strides, std::move(storage), empty ? 0 : offset};
}

Tensor dense_tensor(DType dtype, const Shape& shape, StoragePtr storage, Order order) {
  if (const std::uint64_t needed = byte_size(dtype, shape); needed != storage->size()) {
    fail(Failure::damaged, "{} {} takes {} bytes, but {} were saved", name_of(dtype), shape_text(shape),
         needed, storage->size());
  }
  Shape strides = row_major_strides(order == Order::row_major ? shape : Shape(shape.rbegin(), shape.rend()));
  if (order == Order::column_major) std::ranges::reverse(strides);
  return strided_tensor(dtype, shape, std::move(strides), std::move(storage), 0);
}

}  // namespace weightport
