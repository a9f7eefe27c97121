// ggml's k-quants. A block of 256 values has sub-blocks, whose scales are themselves quantised. Once they
// are, the codes are made again for the scales as stored.
namespace weightport::HWY_NAMESPACE {

constexpr std::size_t super_block = 256;
using SuperCodes = std::array<Floats, super_block>;

// A sub-block whose stored scale is zero keeps the codes of its search.
HWY_INLINE void refit(const Floats* values, std::size_t length, const Fit& stored, float lowest,
                      float highest, Floats* codes) {
  const Mask keeps = stored.scale == floats(0);
#pragma GCC unroll 1
  for (std::size_t i = 0; i < length; ++i) {
    const Floats level = clamped(wrapped((values[i] + stored.drop) / stored.scale), lowest, highest);
    codes[i] = IfThenElse(keeps, codes[i], level - floats(lowest));
  }
}

HWY_INLINE Ints byte_of(Floats whole) { return rounded_ints(whole) & ints(255); }

template <std::size_t Count>
HWY_INLINE Codes<Count> packed(const std::array<Floats, Count>& wholes) {
  return codes_from<Count>([&](std::size_t i) HWY_ATTR { return byte_of(wholes[i]); });
}

// Scales or drops as multiples of one unit.
template <std::size_t Count>
struct Multiples {
  Half unit;
  std::array<Ints, Count> bytes;
};

template <std::size_t Count>
HWY_INLINE Multiples<Count> multiples_of(const std::array<Fit, Count>& fits, Floats Fit::* field, float top) {
  Floats most = floats(0);
  for (const Fit& fit : fits) most = IfThenElse(fit.*field > most, fit.*field, most);
  const Floats factor = IfThenElseZero(most > floats(0), floats(top) / most);
  Multiples<Count> multiples;
  multiples.unit = half_of(most / floats(top));
#pragma GCC unroll 1
  for (std::size_t j = 0; j < Count; ++j) multiples.bytes[j] = byte_of(wrapped(factor * fits[j].*field));
  return multiples;
}

inline void encode_q2_k(const Floats* values, BlockWriter& out) {
  constexpr OffsetSearch search{
      .length = 16, .top_code = 3, .first_stretch = -0.5F, .trials = 16, .by_squares = false};
  constexpr std::size_t count = super_block / search.length;
  SuperCodes codes;
  std::array<Fit, count> fits;
  fit_with_offsets<search>(values, codes.data(), fits);
  const auto scales = multiples_of(fits, &Fit::scale, 15);
  const auto drops = multiples_of(fits, &Fit::drop, 15);
  const auto pair_at = [&](std::size_t j) HWY_ATTR {
    return (scales.bytes[j] | hn::ShiftLeft<4>(drops.bytes[j])) & ints(255);
  };
#pragma GCC unroll 1
  for (std::size_t j = 0; j < count; ++j) {
    const Fit stored{scales.unit.value * ConvertTo(float_tag, pair_at(j) & ints(15)),
                     drops.unit.value * ConvertTo(float_tag, hn::ShiftRight<4>(pair_at(j)))};
    refit(values + (j * search.length), search.length, stored, 0, search.top_code, &codes[j * search.length]);
  }
  out.put(codes_from<count>(pair_at));
  put_bits<2, 0, 32>(packed(codes), out);
  out.put(scales.unit);
  out.put(drops.unit);
}

// Q4_K and Q5_K.
template <int Bits>
void encode_with_offsets(const Floats* values, BlockWriter& out) {
  constexpr OffsetSearch search{.length = 32,
                                .top_code = (1 << Bits) - 1,
                                .first_stretch = Bits == 4 ? -1.0F : -0.5F,
                                .trials = Bits == 4 ? 21 : 16,
                                .by_squares = true};
  constexpr std::size_t count = super_block / search.length;
  SuperCodes codes;
  std::array<Fit, count> fits;
  fit_with_offsets<search>(values, codes.data(), fits);
  const auto scales = multiples_of(fits, &Fit::scale, 63);
  const auto drops = multiples_of(fits, &Fit::drop, 63);
  const auto scale_at = [&](std::size_t j) HWY_ATTR { return Min(scales.bytes[j], ints(63)); };
  const auto drop_at = [&](std::size_t j) HWY_ATTR { return Min(drops.bytes[j], ints(63)); };
#pragma GCC unroll 1
  for (std::size_t j = 0; j < count; ++j) {
    const Fit stored{scales.unit.value * ConvertTo(float_tag, scale_at(j)),
                     drops.unit.value * ConvertTo(float_tag, drop_at(j))};
    refit(values + (j * search.length), search.length, stored, 0, search.top_code, &codes[j * search.length]);
  }
  out.put(scales.unit);
  out.put(drops.unit);
  // The last four of each have their two high bits above the first four, and their low bits in the third
  // word.
  const Codes<count> scale_words = codes_from<count>(scale_at);
  const Codes<count> drop_words = codes_from<count>(drop_at);
  out.put(scale_words[0] | hn::ShiftLeft<2>(scale_words[1] & in_each_byte(0x30)));
  out.put(drop_words[0] | hn::ShiftLeft<2>(drop_words[1] & in_each_byte(0x30)));
  out.put((scale_words[1] & in_each_byte(15)) | hn::ShiftLeft<4>(drop_words[1] & in_each_byte(15)));
  const Codes<super_block> words = packed(codes);
  if constexpr (Bits == 5) put_bits<1, 4, 32>(words, out);
  put_bits<4, 0, 32>(words, out);
}

// What Q3_K and Q6_K store.
struct CentredBlock {
  static constexpr std::size_t count = super_block / centred_length;

  Mask is_empty;
  Half unit;
  std::array<Floats, count> scales;  // signed multiples of the unit
  SuperCodes codes;
};

// Codes lie around `middle`, and scales within `reach` of zero. One below `least_scale` counts as none.
inline void fit_centred(const Floats* values, decltype(&fit_by_stretching) fit, float middle, float reach,
                        float least_scale, CentredBlock& block) {
  fit(values, block.codes.data(), block.scales);
  const Floats extreme = extreme_of(block.scales.data(), CentredBlock::count);
  block.is_empty = Abs(extreme) < floats(least_scale);
  const Floats factor = IfThenZeroElse(block.is_empty, floats(-reach) / extreme);
  block.unit = half_of(IfThenZeroElse(block.is_empty, floats(1) / factor));
#pragma GCC unroll 1
  for (std::size_t j = 0; j < CentredBlock::count; ++j) {
    block.scales[j] = clamped(wrapped(factor * block.scales[j]), -reach, reach - 1);
    refit(values + (j * centred_length), centred_length, {block.unit.value * block.scales[j], floats(0)},
          -middle, middle - 1, &block.codes[j * centred_length]);
  }
}

inline void encode_q3_k(const Floats* values, BlockWriter& out) {
  CentredBlock block;
  fit_centred(values, fit_code_by_code, 4, 32, std::numeric_limits<float>::denorm_min(), block);
  for (Floats& scale : block.scales) scale = IfThenZeroElse(block.is_empty, scale + floats(32));
  const Codes<super_block> words = packed(block.codes);
  put_bits<1, 2, 32>(words, out);
  put_bits<2, 0, 32>(words, out);
  const Codes<CentredBlock::count> scales = packed(block.scales);
  put_bits<4, 0, 8>(scales, out);
  put_bits<2, 4, 4>(scales, out);
  out.put(block.unit);
}

inline void encode_q6_k(const Floats* values, BlockWriter& out) {
  CentredBlock block;
  fit_centred(values, fit_by_stretching, 32, 128, negligible, block);
  Codes<super_block> words = packed(block.codes);
  for (Ints& word : words) word = IfThenZeroElse(RebindMask(int_tag, block.is_empty), word);
  put_bits<4, 0, 64>(words, out);
  put_bits<2, 4, 32>(words, out);
  out.put(packed(block.scales));
  out.put(block.unit);
}

}  // namespace weightport::HWY_NAMESPACE
