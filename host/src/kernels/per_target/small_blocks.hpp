// The types with one scale for a block: ggml's of 32 values, and MLX's groups.
namespace weightport::HWY_NAMESPACE {

constexpr std::size_t small_block = 32;

// Truncates value * factor + offset.
struct Truncation {
  Floats factor, offset;
};

// Where a scale is too small to invert, ggml casts infinity to an integer. On x86 that gives code 0.
HWY_INLINE Truncation truncation_for(Floats scale, float offset) {
  const Floats inverse = IfThenZeroElse(scale == floats(0), floats(1) / scale);
  const Mask is_finite = IsFinite(inverse);
  return {IfThenElseZero(is_finite, inverse), IfThenElseZero(is_finite, floats(offset))};
}

template <int Bits>
void put_small_codes(const Codes<small_block>& codes, BlockWriter& out) {
  if constexpr (Bits == 5) {
    Ints fifth_bits = ints(0);
    for (std::size_t i = codes.size(); i-- > 0;) {
      Ints four = hn::ShiftRight<4>(codes[i]) & in_each_byte(1);
      four |= hn::ShiftRight<7>(four);
      four |= hn::ShiftRight<14>(four);
      fifth_bits = hn::ShiftLeft<4>(fifth_bits) | (four & ints(15));
    }
    out.put(fifth_bits);
  }
  put_bits<4, 0, 16>(codes, out);
}

// Q4_0 and Q5_0.
template <int Bits>
void encode_centred(const Floats* values, BlockWriter& out) {
  constexpr float middle = 1 << (Bits - 1);
  const Floats scale = extreme_of(values, small_block) / floats(-middle);
  const Truncation by = truncation_for(scale, middle + 0.5F);
  out.put(half_of(scale));
  const auto code_at = [&](std::size_t i) HWY_ATTR {
    return ConvertTo(int_tag, Min((values[i] * by.factor) + by.offset, floats((2 * middle) - 1)));
  };
  put_small_codes<Bits>(codes_from<small_block>(code_at), out);
}

// Q4_1 and Q5_1.
template <int Bits>
void encode_from_least(const Floats* values, BlockWriter& out) {
  const Range range = range_of(values, small_block);
  const Floats scale = (range.most - range.least) / floats((1 << Bits) - 1);
  const Truncation by = truncation_for(scale, 0.5F);
  out.put(half_of(scale));
  out.put(half_of(range.least));
  const auto code_at = [&](std::size_t i) HWY_ATTR {
    return ConvertTo(int_tag, ((values[i] - range.least) * by.factor) + by.offset);
  };
  put_small_codes<Bits>(codes_from<small_block>(code_at), out);
}

inline void encode_q8_0(const Floats* values, BlockWriter& out) {
  Ints largest = ints(0);
  for (std::size_t i = 0; i < small_block; ++i) largest = Max(largest, magnitude_bits(values[i]));
  const Floats scale = from_bits(largest) / floats(127);
  // This rounds halves away from zero. A whole half would also carry the float just below one up.
  const Truncation by = truncation_for(scale, 0x1.fffffep-2F);
  out.put(half_of(scale));
  out.put(codes_from<small_block>([&](std::size_t i) HWY_ATTR {
    return ConvertTo(int_tag, (values[i] * by.factor) + CopySignToAbs(by.offset, values[i])) & ints(255);
  }));
}

struct Line {
  Floats scale, bias;
};

// The value of the largest magnitude is code 0, and some code is exactly zero.
HWY_INLINE Line line_through(const Floats* values, std::size_t count, float steps) {
  std::array<Range, 2> halves{{{values[0], values[0]}, {values[0], values[0]}}};
  for (std::size_t i = 0; i < count; i += 2) {
    halves[0] = {Min(halves[0].least, values[i]), Max(halves[0].most, values[i])};
    halves[1] = {Min(halves[1].least, values[i + 1]), Max(halves[1].most, values[i + 1])};
  }
  const Floats least = Min(halves[0].least, halves[1].least);
  const Floats most = Max(halves[0].most, halves[1].most);
  const Mask from_least = Abs(least) > Abs(most);
  const Floats edge = IfThenElse(from_least, least, most);
  const Floats step = Max((most - least) / floats(steps), floats(1e-7F));
  const Floats scale = IfThenElse(from_least, step, Neg(step));
  const Floats quotient = edge / scale;
  const Floats whole = CopySign(floats(0x1p23F), quotient);
  const Floats edge_code = IfThenElse(Abs(quotient) < Abs(whole), (quotient + whole) - whole, quotient);
  const Mask is_zero = edge_code == floats(0);
  return {IfThenElse(is_zero, scale, edge / edge_code), IfThenZeroElse(is_zero, edge)};
}

// Where the processor fuses, one correction by the exact remainder gives the very result of a division,
// sooner.
HWY_INLINE Floats quotient_of(Floats value, Floats divisor, [[maybe_unused]] Floats inverse) {
#if HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR
  const Floats estimate = value * inverse;
  return MulAdd(NegMulAdd(estimate, divisor, value), inverse, estimate);
#else
  return value / divisor;
#endif
}

// Codes fill words from the lowest bit on.
inline void encode_group(Affine scheme, AffineResult result, const Floats* values, BlockWriter& out) {
  const auto bits = static_cast<int>(scheme.bits);
  const auto steps = static_cast<float>((1 << bits) - 1);
  const Line line = line_through(values, scheme.group, steps);
  if (result != AffineResult::codes)
    return out.put(bits_of(result == AffineResult::scales ? line.scale : line.bias));
  std::array<Ints, Affine::largest_group / 4> words;
  const Floats inverse = floats(1) / line.scale;
  std::size_t count = 0;
  Ints word = ints(0);
  int filled = 0;
  for (std::int64_t i = 0; i < scheme.group; ++i) {
    const Ints code =
        rounded_ints(clamped(quotient_of(values[i] - line.bias, line.scale, inverse), 0, steps));
    word |= ShiftLeftSame(code, filled);
    filled += bits;
    if (filled < 32) continue;
    filled -= 32;
    words[count++] = word;
    word = ShiftRightSame(code, bits - filled);
  }
  out.put({words.data(), count});
}

}  // namespace weightport::HWY_NAMESPACE
