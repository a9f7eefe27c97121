#include "arithmetic/blockwise.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.hpp"

namespace weightport {
namespace {

// As F32 they stay in a core's own cache.
constexpr std::int64_t values_at_once = 128 << 10;

}  // namespace

Mosaic blockwise(DType dtype, Block block, std::int64_t blocks, std::string_view name, FillBlocks fill) {
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  auto fill_box = [=, fill = std::move(fill)](const Box& box, std::byte* out, Scratch& scratch) {
    const std::int64_t most = std::max<std::int64_t>(values_at_once / block.elements, 1);
    const std::int64_t end = (box.start[0] + box.size[0]) * size;
    for (std::int64_t at = box.start[0] * size; at < end;) {
      const std::int64_t inside = at % block.bytes;
      const std::int64_t whole = inside == 0 ? std::min((end - at) / block.bytes, most) : 0;
      const std::int64_t bytes = whole > 0 ? whole * block.bytes : std::min(end - at, block.bytes - inside);
      // A box may start at any byte, and an encoder needs its blocks aligned.
      std::byte* made = scratch.operands[2].with_room_for(std::max(bytes, block.bytes));
      fill(at / block.bytes, std::max<std::int64_t>(whole, 1), made, scratch);
      out = std::copy_n(made + inside, bytes, out);
      at += bytes;
    }
  };
  return computed_mosaic(dtype, {blocks * block.bytes / size}, name, std::move(fill_box));
}

std::span<std::byte> gather_run(const Mosaic& mosaic, std::int64_t first, std::int64_t count,
                                Scratch& scratch, std::size_t operand) {
  const std::size_t size = element_size(mosaic.dtype);
  const std::span bytes(scratch.operands.at(operand).with_room_for(count * size), count * size);
  gather_range(mosaic, first * size, bytes, scratch);
  return bytes;
}

FiniteRun gather_finite(const Mosaic& values, std::int64_t first, std::int64_t count, Scratch& scratch) {
  const std::span<const float> run(floats_at(gather_run(values, first, count, scratch, 0).data()), count);
  // Magnitudes are in the order of their bits, with NaN last.
  std::int32_t bits = 0;
  for (const float value : run) bits = std::max(bits, std::bit_cast<std::int32_t>(value) & 0x7fff'ffff);
  const auto largest = std::bit_cast<float>(bits);
  if (!std::isfinite(largest)) {
    fail(Failure::misfit, "{} holds {}, which cannot be quantised", quote(name_in(values)),
         std::isnan(largest) ? "NaN" : "infinity");
  }
  return {run, largest};
}

}  // namespace weightport
