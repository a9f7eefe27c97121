#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/error.hpp>

namespace weightport {

// The numbers are fixed; later releases may add types.
enum class DType : std::uint8_t {
  f64,
  f32,
  f16,
  bf16,
  f8_e4m3,
  f8_e5m2,
  c64,
  i64,
  i32,
  i16,
  i8,
  u64,
  u32,
  u16,
  u8,
  boolean,
  f8_e4m3fnuz,
  f8_e5m2fnuz,
  f8_e8m0,
};

using Shape = std::vector<std::int64_t>;

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  bool operator==(const TensorInfo&) const = default;
};

// As safetensors spells it: "F32", "BF16", "F8_E4M3", "BOOL".
WEIGHTPORT_API std::string_view name_of(DType dtype);
// The reverse of name_of, in either case.
WEIGHTPORT_API std::optional<DType> find_dtype(std::string_view name);
WEIGHTPORT_API std::size_t element_size(DType dtype);
// Throws Error where an axis is negative or the size passes 2^62.
WEIGHTPORT_API std::uint64_t byte_size(DType dtype, const Shape& shape);

}  // namespace weightport
