#include "engine/strided_copy.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

namespace weightport {
namespace {

// Moves the axis that continues a contiguous run of `length` on one side from `rest` to `run`.
bool extend_run(CopyAxes& run, std::int64_t& length, CopyAxes& rest, std::int64_t CopyAxis::* side) {
  const auto next = std::ranges::find(rest, length, side);
  if (next == rest.end()) return false;
  length *= next->length;
  run.insert(run.begin(), *next);
  rest.erase(next);
  return true;
}

// One side's offset of every position, the last axis varying fastest.
std::vector<std::int64_t> offsets_along(const CopyAxes& axes, std::int64_t CopyAxis::* side) {
  std::vector<std::int64_t> offsets{0};
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    const std::size_t inner = offsets.size();
    const std::int64_t stride = axes[axis].*side;
    offsets.resize(inner * axes[axis].length);
    for (std::size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + stride;
  }
  return offsets;
}

template <class Element>
void copy_elements(const std::byte* from, std::byte* to, CopyAxes axes, const Kernels& kernels) {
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

  const std::vector<std::int64_t> from_rows = offsets_along(to_run, &CopyAxis::from);
  const std::vector<std::int64_t> to_rows = offsets_along(from_run, &CopyAxis::to);
  for_each_position(axes, [&](auto in, auto out) {
    kernels.transpose(size, from + (in * size), to + (out * size), {from_rows, to_rows});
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
                  const Kernels& kernels) {
  switch (element_size) {
    case 1: return copy_elements<std::uint8_t>(from, to, in_source_order(axes), kernels);
    case 2: return copy_elements<std::uint16_t>(from, to, in_source_order(axes), kernels);
    case 4: return copy_elements<std::uint32_t>(from, to, in_source_order(axes), kernels);
    default: return copy_elements<std::uint64_t>(from, to, in_source_order(axes), kernels);
  }
}

}  // namespace weightport
