namespace weightport::HWY_NAMESPACE {

// Transposes a square in registers: first the squares within 16 bytes, where shuffles are cheapest, and then
// those as wholes.
template <class Tag, class Row, std::size_t Side>
HWY_INLINE void transpose_square(Tag tag, std::array<Row, Side>& rows) {
  constexpr std::size_t small = std::min(Side, 16 / sizeof(hn::TFromD<Tag>));
  if constexpr (small > 1) {
    constexpr int rounds = std::countr_zero(small);
#pragma GCC unroll 4
    for (int round = 0; round < rounds; ++round) {
      std::array<Row, Side> mixed;
#pragma GCC unroll 8
      for (std::size_t pair = 0; pair < Side; pair += 2) {
        const std::size_t upper = (pair / small * small) + (pair % small / 2);
        mixed[pair] = InterleaveLower(tag, rows[upper], rows[upper + (small / 2)]);
        mixed[pair + 1] = InterleaveUpper(tag, rows[upper], rows[upper + (small / 2)]);
      }
#pragma GCC unroll 16
      for (std::size_t i = 0; i < Side; ++i) rows[i] = mixed[i];
    }
  }
  if constexpr (Side == 4 * small) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Side / 2; ++i) {
      const std::size_t upper = i + (i / small * small);
      const Row a = rows[upper];
      const Row b = rows[upper + small];
      rows[upper] = OddEvenBlocks(SwapAdjacentBlocks(b), a);
      rows[upper + small] = OddEvenBlocks(b, SwapAdjacentBlocks(a));
    }
  }
  if constexpr (Side > small) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Side / 2; ++i) {
      const Row a = rows[i];
      const Row b = rows[i + (Side / 2)];
      rows[i] = ConcatLowerLower(tag, b, a);
      rows[i + (Side / 2)] = ConcatUpperUpper(tag, b, a);
    }
  }
}

template <class Element, std::size_t Side>
HWY_INLINE void copy_square(const std::byte* from, const std::int64_t* from_rows, std::byte* to,
                            const std::int64_t* to_rows) {
  if constexpr (Side == 1) {
    std::memcpy(to + (*to_rows * sizeof(Element)), from + (*from_rows * sizeof(Element)), sizeof(Element));
  } else {
    const hn::CappedTag<Element, Side> tag;
    std::array<hn::Vec<decltype(tag)>, Side> rows;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < Side; ++i)
      rows[i] = LoadU(tag, reinterpret_cast<const Element*>(from) + from_rows[i]);
    transpose_square(tag, rows);
#pragma GCC unroll 16
    for (std::size_t i = 0; i < Side; ++i) StoreU(rows[i], tag, reinterpret_cast<Element*>(to) + to_rows[i]);
  }
}

constexpr std::size_t cache_line = 64;

// Whether the rows of the destination start on cache lines, and lie further apart than a core's cache holds.
// On Intel's processors, fetching each line only to overwrite it would then take most of the time. AMD's
// shared cache is fast enough that passing it by is a loss.
inline bool should_bypass_cache(const std::byte* to, std::span<const std::int64_t> to_rows,
                                std::size_t size) {
#if HWY_ARCH_X86
  if (!__builtin_cpu_is("intel")) return false;
#endif
  constexpr std::size_t cached_bytes = 1 << 20;
  std::size_t offsets = reinterpret_cast<std::uintptr_t>(to);
  for (const std::int64_t row : to_rows) offsets |= row * size;
  return to_rows.back() * size > cached_bytes && offsets % cache_line == 0;
}

HWY_INLINE void stream_line(const std::byte* from, std::byte* to) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < cache_line / sizeof(std::int32_t); i += lanes) {
    Stream(Load(int_tag, reinterpret_cast<const std::int32_t*>(from) + i), int_tag,
           reinterpret_cast<std::int32_t*>(to) + i);
  }
}

// Squares go in blocks a cache line wide, so that each line is used whole before it is evicted.
template <class Element, std::size_t Side = hn::MaxLanes(hn::CappedTag<Element, 16>())>
void transpose_elements(const std::byte* from, std::byte* to, Transposition rows) {
  const std::size_t height = rows.from_rows.size();
  const std::size_t width = rows.to_rows.size();
  if constexpr (Side > 1) {
    if (height < Side || width < Side) return transpose_elements<Element, Side / 2>(from, to, rows);
  }
  constexpr std::size_t line = cache_line / sizeof(Element);
  alignas(cache_line) std::array<std::byte, line * cache_line> block;
  std::array<std::int64_t, line> block_rows;
  const bool bypasses = lanes > 1 && height >= line && should_bypass_cache(to, rows.to_rows, sizeof(Element));
  for (std::size_t i = 0; bypasses && i < line; ++i) block_rows[i] = static_cast<std::int64_t>(i * line);

  for (std::size_t left = 0; left < width; left += line) {
    for (std::size_t top = 0; top < height; top += line) {
      const bool is_streamed = bypasses && left + line <= width && top + line <= height;
      // The rows lie too far apart for the processor to see which come next.
      for (std::size_t next = left + line; !is_streamed && next < std::min(left + (2 * line), width);
           ++next) {
        __builtin_prefetch(to + ((rows.to_rows[next] + top) * sizeof(Element)), 1, 2);
      }
      // The last square of a row or column overlaps the one before it, so there is no remainder.
      for (std::size_t column = left; column < std::min(left + line, width); column += Side) {
        const std::size_t j = std::min(column, width - Side);
        for (std::size_t row = top; row < std::min(top + line, height); row += Side) {
          const std::size_t i = std::min(row, height - Side);
          copy_square<Element, Side>(
              from + (j * sizeof(Element)), &rows.from_rows[i],
              is_streamed ? &block[(i - top) * sizeof(Element)] : to + (i * sizeof(Element)),
              is_streamed ? &block_rows[j - left] : &rows.to_rows[j]);
        }
      }
      for (std::size_t j = 0; is_streamed && j < line; ++j)
        stream_line(&block[j * cache_line], to + ((rows.to_rows[left + j] + top) * sizeof(Element)));
    }
  }
  if (bypasses) hwy::FlushStream();
}

inline void transpose(std::size_t element_size, const std::byte* from, std::byte* to,
                      const Transposition& rows) {
  switch (element_size) {
    case 1: return transpose_elements<std::uint8_t>(from, to, rows);
    case 2: return transpose_elements<std::uint16_t>(from, to, rows);
    case 4: return transpose_elements<std::uint32_t>(from, to, rows);
    default: return transpose_elements<std::uint64_t>(from, to, rows);
  }
}

}  // namespace weightport::HWY_NAMESPACE
