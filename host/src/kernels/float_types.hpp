// The floating-point dtypes, one value at a time.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <weightport/tensor.hpp>

namespace weightport::float_types {

// Each type is handled as its bits. `exponent` has those set that are all set in an infinity or a NaN.
struct F64 {
  using Bits = std::uint64_t;
  static constexpr Bits exponent = 0x7ff0'0000'0000'0000;
  static float to_float(Bits bits) { return static_cast<float>(std::bit_cast<double>(bits)); }
  static Bits from_float(float value) { return std::bit_cast<Bits>(static_cast<double>(value)); }
};

struct F32 {
  using Bits = std::uint32_t;
  static constexpr Bits exponent = 0x7f80'0000;
  static float to_float(Bits bits) { return std::bit_cast<float>(bits); }
  static Bits from_float(float value) { return std::bit_cast<Bits>(value); }
};

// Not c10::Half, which on Arm gives NaN other bits.
struct F16 {
  using Bits = std::uint16_t;
  static constexpr Bits exponent = 0x7c00;
  static float to_float(Bits bits) { return c10::detail::fp16_ieee_to_fp32_value(bits); }
  static Bits from_float(float value) { return c10::detail::fp16_ieee_from_fp32_value(value); }
};

struct BF16 {
  using Bits = std::uint16_t;
  static constexpr Bits exponent = 0x7f80;
  static float to_float(Bits bits) { return c10::BFloat16(bits, c10::BFloat16::from_bits()); }
  static Bits from_float(float value) { return c10::BFloat16(value).x; }
};

// By table, since older LibTorch has no fp8.
template <int MantissaBits, int Bias, std::uint8_t Exponent, std::uint8_t NonFinite = Exponent>
struct Float8 {
  using Bits = std::uint8_t;
  static constexpr Bits exponent = Exponent;
  static constexpr Bits non_finite = NonFinite;
  static constexpr std::array<float, 256> values = [] {
    std::array<float, 256> table{};
    for (int bits = 0; bits < 256; ++bits) {
      const int power = (bits & 127) >> MantissaBits;
      const int mantissa = bits & ((1 << MantissaBits) - 1);
      const std::int64_t units =
          power == 0 ? mantissa : std::int64_t{mantissa + (1 << MantissaBits)} << (power - 1);
      float value = static_cast<float>(units) / static_cast<float>(1 << (Bias - 1 + MantissaBits));
      if ((bits & Exponent) == NonFinite) {
        value = mantissa == 0 && power != 0 ? std::numeric_limits<float>::infinity()
                                            : std::numeric_limits<float>::quiet_NaN();
      }
      table[bits] = bits < 128 ? value : -value;
    }
    return table;
  }();
  static float to_float(Bits bits) { return values[bits]; }
};
using F8E4M3 = Float8<3, 7, 0x7f>;
using F8E5M2 = Float8<2, 15, 0x7c>;
// These have no infinity, and one NaN in place of -0.
using F8E4M3Fnuz = Float8<3, 8, 0xff, 0x80>;
using F8E5M2Fnuz = Float8<2, 16, 0xff, 0x80>;

// The exponent of an f32, and nothing else. The lowest is 2^-127, not 0.
struct F8E8M0 {
  using Bits = std::uint8_t;
  static constexpr Bits exponent = 0xff;
  static float to_float(Bits bits) {
    return std::bit_cast<float>((std::uint32_t{bits} << 23) | (bits == 0 || bits == 0xff ? 1U << 22 : 0));
  }
};

template <class Use>
[[gnu::always_inline]] inline auto with_wide_type(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::f64: return use(F64{});
    case DType::f16: return use(F16{});
    case DType::bf16: return use(BF16{});
    default: return use(F32{});
  }
}

// Complex numbers count as pairs of f32.
template <class Use>
[[gnu::always_inline]] inline auto with_type(DType dtype, const Use& use) {
  if (dtype == DType::f8_e4m3) return use(F8E4M3{});
  if (dtype == DType::f8_e5m2) return use(F8E5M2{});
  if (dtype == DType::f8_e4m3fnuz) return use(F8E4M3Fnuz{});
  if (dtype == DType::f8_e5m2fnuz) return use(F8E5M2Fnuz{});
  if (dtype == DType::f8_e8m0) return use(F8E8M0{});
  return with_wide_type(dtype, use);
}

template <class Value>
[[gnu::always_inline]] inline Value load(const std::byte* values, std::size_t index) {
  Value value;
  std::memcpy(&value, values + (index * sizeof value), sizeof value);
  return value;
}

template <class Type>
[[gnu::always_inline]] inline unsigned non_finite(typename Type::Bits bits) {
  if constexpr (requires { Type::non_finite; }) {
    return (bits & Type::exponent) == Type::non_finite ? 1 : 0;
  } else {
    return (bits & Type::exponent) == Type::exponent ? 1 : 0;
  }
}

}  // namespace weightport::float_types
