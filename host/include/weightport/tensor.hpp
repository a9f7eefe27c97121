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
  // From here on, several elements are packed into a block of bytes. First safetensors' types,
  f4,
  f6_e2m3,
  f6_e3m2,
  // and then ggml's.
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q8_1,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  q8_k,
  iq2_xxs,
  iq2_xs,
  iq3_xxs,
  iq1_s,
  iq4_nl,
  iq3_s,
  iq2_s,
  iq4_xs,
  iq1_m,
  tq1_0,
  tq2_0,
  mxfp4,
  nvfp4,
  q1_0,
};

using Shape = std::vector<std::int64_t>;

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  bool operator==(const TensorInfo&) const = default;
};

// As safetensors or ggml spells it, in capitals: "F32", "BF16", "F8_E4M3", "BOOL", "Q4_K".
WEIGHTPORT_API std::string_view name_of(DType dtype);
// The reverse of name_of, in either case.
WEIGHTPORT_API std::optional<DType> find_dtype(std::string_view name);
// 1 for a packed type, whose tensors are handled as bytes.
WEIGHTPORT_API std::size_t element_size(DType dtype);
// Throws Error where an axis is negative, the size passes 2^62, or a packed type's last block is not full.
WEIGHTPORT_API std::uint64_t byte_size(DType dtype, const Shape& shape);

}  // namespace weightport
