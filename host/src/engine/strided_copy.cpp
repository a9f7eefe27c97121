#include "engine/strided_copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

namespace weightport {
namespace {

// Any permutation is a transposition between a run that is contiguous in the source and one that is
// contiguous in the destination. Either run may span several axes, as a 3x3 kernel and its channels do,
// so rows are found by table: to[to_rows[j] + i] = from[from_rows[i] + j].
struct Transposition {
  std::span<const std::int64_t> from_rows;
  std::span<const std::int64_t> to_rows;
};

// Transposes a square of Lanes x Lanes elements in registers, by interleaving rows log2(Lanes) times.
template <class Element, std::size_t... Lane>
[[gnu::always_inline]] inline void transpose_square(const std::byte* from, const std::int64_t* from_rows,
                                                    std::byte* to, const std::int64_t* to_rows,
                                                    std::index_sequence<Lane...> /*lanes*/) {
  constexpr std::size_t lanes = sizeof...(Lane);
  using Row [[gnu::vector_size(lanes * sizeof(Element))]] = Element;
  // NOLINTBEGIN(modernize-avoid-c-arrays): a template argument would lose the vector attribute
  Row rows[lanes];
  Row mixed[lanes];
  // NOLINTEND(modernize-avoid-c-arrays)
  (std::memcpy(&rows[Lane], from + (from_rows[Lane] * sizeof(Element)), sizeof(Row)), ...);
#pragma GCC unroll 4
  for (std::size_t round = 1; round < lanes; round *= 2) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < lanes / 2; ++i) {
      const Row a = rows[i];
      const Row b = rows[i + (lanes / 2)];
      mixed[2 * i] = __builtin_shufflevector(a, b, ((Lane / 2) + (Lane % 2 * lanes))...);
      mixed[(2 * i) + 1] = __builtin_shufflevector(a, b, (((lanes + Lane) / 2) + (Lane % 2 * lanes))...);
    }
    ((rows[Lane] = mixed[Lane]), ...);
  }
  (std::memcpy(to + (to_rows[Lane] * sizeof(Element)), &rows[Lane], sizeof(Row)), ...);
}

template <class Element, std::size_t Lanes>
[[gnu::always_inline]] inline void transpose_with(const std::byte* from, std::byte* to,
                                                  const Transposition& rows) {
  const std::size_t height = rows.from_rows.size();
  const std::size_t width = rows.to_rows.size();
  if constexpr (Lanes > 1) {
    if (height < Lanes || width < Lanes) return transpose_with<Element, Lanes / 2>(from, to, rows);
  }
  // Squares go in blocks a cache line wide, so that each line is used whole before it is evicted.
  constexpr std::size_t line = 64 / sizeof(Element);
  for (std::size_t left = 0; left < width; left += line) {
    for (std::size_t top = 0; top < height; top += line) {
      // The rows lie too far apart for the processor to see which come next.
      for (std::size_t next = left + line; next < std::min(left + (2 * line), width); ++next) {
        __builtin_prefetch(to + ((rows.to_rows[next] + top) * sizeof(Element)), 1, 2);
      }
      // The last square of a row or column overlaps the one before it, so there is no remainder.
      for (std::size_t column = left; column < std::min(left + line, width); column += Lanes) {
        const std::size_t j = std::min(column, width - Lanes);
        for (std::size_t row = top; row < std::min(top + line, height); row += Lanes) {
          const std::size_t i = std::min(row, height - Lanes);
          transpose_square<Element>(from + (j * sizeof(Element)), &rows.from_rows[i],
                                    to + (i * sizeof(Element)), &rows.to_rows[j],
                                    std::make_index_sequence<Lanes>());
        }
      }
    }
  }
}

template <class Element>
WEIGHTPORT_AVX512 void transpose_avx512(const std::byte* from, std::byte* to, const Transposition& rows) {
  transpose_with<Element, std::min<std::size_t>(16, 64 / sizeof(Element))>(from, to, rows);
}

// AVX2 has no shuffle that interleaves whole registers, so it gains nothing over 16 bytes.
template <class Element>
void transpose_baseline(const std::byte* from, std::byte* to, const Transposition& rows) {
  transpose_with<Element, 16 / sizeof(Element)>(from, to, rows);
}

// Moves the axis that continues a contiguous run of `length` on one side from `rest` to `run`.
bool extend_run(CopyAxes& run, std::int64_t& length, CopyAxes& rest, std::int64_t CopyAxis::* side) {
  const auto next = std::ranges::find(rest, length, side);
  if (next == rest.end()) return false;
  length *= next->length;
  run.insert(run.begin(), *next);
  rest.erase(next);
  return true;
}

template <class Element>
void copy_elements(const std::byte* from, std::byte* to, CopyAxes axes, Simd simd) {
  constexpr std::int64_t size = sizeof(Element);
  if (!axes.empty() && axes.back().from == 1 && axes.back().to == 1) {
    const auto bytes = static_cast<std::size_t>(axes.back().length * size);
    axes.pop_back();
    return for_each_position(
        axes, [&](auto in, auto out) { std::memcpy(to + (out * size), from + (in * size), bytes); });
  }

  const auto repeat = std::ranges::find_if(axes, [](auto axis) { return axis.from == 0 && axis.to == 1; });
  if (repeat != axes.end()) {
    const std::int64_t length = repeat->length;
    axes.erase(repeat);
    return for_each_position(axes, [&](auto in, auto out) {
      Element value;
      std::memcpy(&value, from + (in * size), size);
      for (std::int64_t i = 0; i < length; ++i) std::memcpy(to + ((out + i) * size), &value, size);
    });
  }

  // The shorter run chooses first, so that both can fill a register.
  CopyAxes from_run;
  CopyAxes to_run;
  std::int64_t from_length = 1;
  std::int64_t to_length = 1;
  const auto extend_from = [&] { return extend_run(from_run, from_length, axes, &CopyAxis::from); };
  const auto extend_to = [&] { return extend_run(to_run, to_length, axes, &CopyAxis::to); };
  while (from_length < to_length ? extend_from() || extend_to() : extend_to() || extend_from()) {
  }

  std::vector<std::int64_t> from_rows;
  std::vector<std::int64_t> to_rows;
  from_rows.reserve(static_cast<std::size_t>(to_length));
  to_rows.reserve(static_cast<std::size_t>(from_length));
  for_each_position(to_run, [&](auto in, auto /*out*/) { from_rows.push_back(in); });
  for_each_position(from_run, [&](auto /*in*/, auto out) { to_rows.push_back(out); });
  const auto transpose = simd == Simd::avx512 ? transpose_avx512<Element> : transpose_baseline<Element>;
  for_each_position(axes, [&](auto in, auto out) {
    transpose(from + (in * size), to + (out * size), {from_rows, to_rows});
  });
}

}  // namespace

CopyAxes in_source_order(CopyAxes axes) {
  std::erase_if(axes, [](const CopyAxis& axis) { return axis.length == 1; });
  std::ranges::sort(axes, std::greater(), [](const CopyAxis& axis) {
    return std::pair(axis.from == 0 ? std::numeric_limits<std::int64_t>::max() : axis.from, axis.to);
  });
  for (std::size_t inner = axes.size(); inner-- > 1;) {
    CopyAxis& outer = axes[inner - 1];
    const CopyAxis& axis = axes[inner];
    if (outer.from != axis.from * axis.length || outer.to != axis.to * axis.length) continue;
    outer = {outer.length * axis.length, axis.from, axis.to};
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(inner));
  }
  return axes;
}

void strided_copy(const std::byte* from, std::byte* to, const CopyAxes& axes, std::size_t element_size,
                  Simd simd) {
  switch (element_size) {
    case 1: return copy_elements<std::uint8_t>(from, to, in_source_order(axes), simd);
    case 2: return copy_elements<std::uint16_t>(from, to, in_source_order(axes), simd);
    case 4: return copy_elements<std::uint32_t>(from, to, in_source_order(axes), simd);
    default: return copy_elements<std::uint64_t>(from, to, in_source_order(axes), simd);
  }
}

}  // namespace weightport
