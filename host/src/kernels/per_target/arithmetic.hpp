namespace weightport::HWY_NAMESPACE {

template <class Word>
std::uint64_t sum_hashes_of(const std::byte* bytes, std::size_t count) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += hash_at<Word>(bytes, i);
  return sum;
}

inline std::uint64_t sum_hashes(std::size_t element_size, const std::byte* bytes, std::size_t count) {
  switch (element_size) {
    case 1: return sum_hashes_of<std::uint8_t>(bytes, count);
    case 2: return sum_hashes_of<std::uint16_t>(bytes, count);
    case 4: return sum_hashes_of<std::uint32_t>(bytes, count);
    default: return sum_hashes_of<std::uint64_t>(bytes, count);
  }
}

// Combines as many whole vectors as lie between `done` and `count`, and advances `done`.
template <Arithmetic Kind, class Tag>
HWY_INLINE bool combine_vectors(Tag tag, FloatRun a, FloatRun b, float* out, std::int64_t& done,
                                std::int64_t count) {
  constexpr auto width = static_cast<std::int64_t>(hn::MaxLanes(Tag()));
  const hn::RebindToSigned<Tag> bits_tag;
  const auto unsigned_part = Set(bits_tag, 0x7fff'ffff);
  auto is_spoilt = FirstN(bits_tag, 0);
  for (; done + width <= count; done += width) {
    const auto first = a.repeats ? Set(tag, *a.first) : LoadU(tag, a.first + done);
    const auto second = b.repeats ? Set(tag, *b.first) : LoadU(tag, b.first + done);
    const auto result = Kind == Arithmetic::add        ? first + second
                        : Kind == Arithmetic::multiply ? first * second
                                                       : first / second;
    const auto worst =
        Max(Max(BitCast(bits_tag, first) & unsigned_part, BitCast(bits_tag, second) & unsigned_part),
            Set(bits_tag, infinite_bits - 1));
    is_spoilt = Or(is_spoilt,
                   Min(BitCast(bits_tag, result) & unsigned_part, Set(bits_tag, infinite_bits + 1)) > worst);
    // Which of two NaNs comes out would depend on the instructions.
    StoreU(IfThenElse(IsNaN(first), first, result), tag, out + done);
  }
  return !AllFalse(bits_tag, is_spoilt);
}

template <Arithmetic Kind>
bool combine_by(FloatRun a, FloatRun b, float* out, std::int64_t count) {
  std::int64_t done = 0;
  const bool is_spoilt = combine_vectors<Kind>(float_tag, a, b, out, done, count);
  return combine_vectors<Kind>(hn::CappedTag<float, 1>(), a, b, out, done, count) || is_spoilt;
}

inline bool combine(Arithmetic arithmetic, FloatRun a, FloatRun b, float* out, std::int64_t count) {
  switch (arithmetic) {
    case Arithmetic::add: return combine_by<Arithmetic::add>(a, b, out, count);
    case Arithmetic::multiply: return combine_by<Arithmetic::multiply>(a, b, out, count);
    default: return combine_by<Arithmetic::divide>(a, b, out, count);
  }
}

// Two registers of a row.
struct Strip {
  static constexpr std::int64_t width = 2 * lanes;
  Floats low, high;
};

HWY_INLINE Strip load_strip(const float* from, std::int64_t count) {
  if (count == Strip::width) return {LoadU(float_tag, from), LoadU(float_tag, from + lanes)};
  std::array<float, Strip::width> padded{};
  std::copy_n(from, count, padded.data());
  return {LoadU(float_tag, padded.data()), LoadU(float_tag, padded.data() + lanes)};
}

HWY_INLINE void store_strip(Floats low, Floats high, float* to, std::int64_t count) {
  std::array<float, Strip::width> padded;
  float* place = count == Strip::width ? to : padded.data();
  StoreU(low, float_tag, place);
  StoreU(high, float_tag, place + lanes);
  if (count < Strip::width) std::copy_n(place, count, to);
}

// `count` columns from `first` on. Each lane is another output, so no sum is reordered.
HWY_INLINE void multiply_strip(const Panel& panel, std::int64_t first, std::int64_t count) {
  // Of the sums in registers. That leaves AVX2 the four that it needs for the terms.
  constexpr std::int64_t register_rows = 6;
  constexpr std::int64_t floats_ahead = 32;
  // Rows that lie a power of two apart would push each other out of the cache.
  std::array<Strip, Panel::deepest> terms;
  for (std::int64_t k = 0; k < panel.depth; ++k) {
    const float* row = panel.right + (k * panel.right_stride);
    terms[k] = load_strip(row + first, count);
    // These are more rows than the processor follows by itself.
    __builtin_prefetch(row + std::min(first + floats_ahead, panel.columns - 1));
  }
  for (std::int64_t top = 0; top < panel.rows; top += register_rows) {
    // Beyond the last row, that one is computed again.
    const auto row = [&](std::int64_t i) { return std::min(top + i, panel.rows - 1); };
    std::array<Strip, register_rows> sums;
#pragma GCC unroll 6
    for (std::int64_t i = 0; i < register_rows; ++i) {
      sums[i] = panel.is_first ? Strip{floats(0), floats(0)}
                               : load_strip(panel.out + (row(i) * panel.out_stride) + first, count);
    }
    for (std::int64_t k = 0; k < panel.depth; ++k) {
#pragma GCC unroll 6
      for (std::int64_t i = 0; i < register_rows; ++i) {
        const Floats factor = floats(panel.left[(row(i) * panel.left_stride) + k]);
        sums[i].low += terms[k].low * factor;
        sums[i].high += terms[k].high * factor;
      }
    }
#pragma GCC unroll 6
    for (std::int64_t i = 0; i < register_rows; ++i)
      store_strip(sums[i].low, sums[i].high, panel.out + (row(i) * panel.out_stride) + first, count);
  }
}

inline void multiply(Panel panel) {
  std::int64_t first = 0;
  for (; first + Strip::width <= panel.columns; first += Strip::width)
    multiply_strip(panel, first, Strip::width);
  if (first < panel.columns) multiply_strip(panel, first, panel.columns - first);
}

}  // namespace weightport::HWY_NAMESPACE
