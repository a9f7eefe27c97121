#include "engine/cast.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "kernels/float_types.hpp"
#include "tensor/dtype.hpp"

namespace weightport {
namespace {

using float_types::load;
using float_types::non_finite;
using float_types::with_type;
using float_types::with_wide_type;

// Through f32, as in PyTorch, so f64 rounds twice. Returns whether every result is finite.
bool cast_through_floats(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count,
                         const Kernels& kernels) {
  if (from == DType::f32) return kernels.narrow(to, in, out, count);
  if (to == DType::f32) return kernels.widen(from, in, out, count);
  constexpr std::size_t longest_run = 2048;
  alignas(64) std::array<std::byte, longest_run * sizeof(float)> floats;
  bool is_finite = true;
  for (std::size_t done = 0; done < count; done += longest_run) {
    const std::size_t run = std::min(longest_run, count - done);
    kernels.widen(from, in + (done * element_size(from)), floats.data(), run);
    is_finite &= kernels.narrow(to, floats.data(), out + (done * element_size(to)), run);
  }
  return is_finite;
}

template <class From, class To>
CastOutcome outcome_with_non_finite(const std::byte* in, const std::byte* out, std::size_t count) {
  CastOutcome outcome = CastOutcome::sound;
  for (std::size_t i = 0; i < count; ++i) {
    const auto after = load<typename To::Bits>(out, i);
    if (non_finite<To>(after) == 0) continue;
    if (non_finite<From>(load<typename From::Bits>(in, i)) == 0) return CastOutcome::overflow;
    if (std::isnan(To::to_float(after))) outcome = CastOutcome::nan;
  }
  return outcome;
}

template <class Value>
void widen(std::span<const std::byte> in, double* out) {
  for (std::size_t i = 0; i < in.size() / sizeof(Value); ++i)
    out[i] = static_cast<double>(load<Value>(in.data(), i));
}

}  // namespace

CastOutcome cast_values(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count,
                        const Kernels& kernels) {
  if (from == to) {
    std::copy_n(in, count * element_size(to), out);
    return CastOutcome::sound;
  }
  if (cast_through_floats(from, in, to, out, count, kernels)) return CastOutcome::sound;
  return with_type(from, [&]<class From>(From) {
    return with_wide_type(to,
                          [&]<class To>(To) { return outcome_with_non_finite<From, To>(in, out, count); });
  });
}

void values_as_doubles(DType dtype, std::span<const std::byte> in, double* out) {
  switch (stored_dtype(dtype)) {
    case DType::c64: return widen<float>(in, out);
    case DType::i64: return widen<std::int64_t>(in, out);
    case DType::i32: return widen<std::int32_t>(in, out);
    case DType::i16: return widen<std::int16_t>(in, out);
    case DType::i8: return widen<std::int8_t>(in, out);
    case DType::u64: return widen<std::uint64_t>(in, out);
    case DType::u32: return widen<std::uint32_t>(in, out);
    case DType::u16: return widen<std::uint16_t>(in, out);
    case DType::u8:
    case DType::boolean: return widen<std::uint8_t>(in, out);
    default:
      // Nothing overflows f64.
      std::ignore = cast_values(dtype, in.data(), DType::f64, reinterpret_cast<std::byte*>(out),
                                in.size() / element_size(dtype));
  }
}

bool has_non_zero(DType dtype, std::span<const std::byte> values) {
  return with_wide_type(dtype, [&]<class Type>(Type) {
    using Bits = typename Type::Bits;
    for (std::size_t i = 0; i < values.size() / sizeof(Bits); ++i) {
      if (static_cast<Bits>(load<Bits>(values.data(), i) << 1) != 0) return true;
    }
    return false;
  });
}

bool has_non_finite(DType dtype, std::span<const std::byte> values) {
  return (is_floating(dtype) || dtype == DType::c64) && !best_kernels().all_finite(dtype, values);
}

}  // namespace weightport
