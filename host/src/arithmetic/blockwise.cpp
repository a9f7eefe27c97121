#include "arithmetic/blockwise.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/cast.hpp"
#include "engine/overflow.hpp"

namespace weightport {
namespace {

// As F32 they stay in a core's own cache.
constexpr std::int64_t values_at_once = 128 << 10;
// Of a transposed operand's rows. That leaves a part enough of them for long reads.
constexpr std::int64_t values_across = 512;

// Copies those of the blocks' bytes that lie in `wanted`, a box of bytes, to their places in it.
void place_blocks(const std::byte* made, Box blocks, std::int64_t block_bytes, const Box& wanted,
                  std::byte* out) {
  blocks.start.back() *= block_bytes;
  blocks.size.back() *= block_bytes;
  const Shape from = row_major_strides(blocks.size);
  const Shape to = row_major_strides(wanted.size);
  CopyAxes axes;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    const std::int64_t start = std::max(blocks.start[axis], wanted.start[axis]);
    const std::int64_t end =
        std::min(blocks.start[axis] + blocks.size[axis], wanted.start[axis] + wanted.size[axis]);
    made += (start - blocks.start[axis]) * from[axis];
    out += (start - wanted.start[axis]) * to[axis];
    axes.push_back({end - start, from[axis], to[axis]});
  }
  strided_copy(made, out, axes, 1);
}

[[noreturn]] void refuse_weights(BlockValues weights, std::string_view name, std::string_view purpose) {
  std::vector<double> values(weights.bytes.size() / element_size(weights.dtype));
  values_as_doubles(weights.dtype, weights.bytes, values.data());
  float largest = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      throw Overflow(name,
                     text_of("holds {}, which cannot be quantised", std::isnan(value) ? "NaN" : "infinity"));
    }
    largest = std::max(largest, static_cast<float>(std::abs(value)));
  }
  throw Overflow(name, text_of("holds {}, which is too large {}", largest, purpose));
}

}  // namespace

Mosaic blockwise(DType dtype, Block block, const Mosaic& operand, std::int64_t per_block, FillBlocks fill) {
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  const Shape grain = grain_of(operand);
  const std::int64_t in_row = operand.shape.back() / per_block;
  const bool reads_across = grain.back() > 1 && is_transposed(grain);
  const std::int64_t widest =
      reads_across ? std::max<std::int64_t>(values_across / block.elements, 1) : in_row;
  auto fill_box = [=, fill = std::move(fill)](const Box& box, std::byte* out, Scratch& scratch) {
    Box bytes = box;
    bytes.start.back() *= size;
    bytes.size.back() *= size;
    const std::int64_t end = ((bytes.start.back() + bytes.size.back() - 1) / block.bytes) + 1;
    Box strip = box;
    for (std::int64_t first = bytes.start.back() / block.bytes; first < end; first += widest) {
      strip.start.back() = first;
      strip.size.back() = std::min(widest, end - first);
      // A box may also start or end within a block.
      const bool fills_box =
          first * block.bytes == bytes.start.back() && strip.size.back() * block.bytes == bytes.size.back();
      for_each_part(strip, values_at_once / block.elements, [&](const Box& blocks) {
        const std::size_t made_bytes = element_count(blocks.size) * block.bytes;
        if (fills_box) return fill(blocks, std::exchange(out, out + made_bytes), scratch);
        std::byte* made = scratch.operands[2].with_room_for(made_bytes);
        fill(blocks, made, scratch);
        place_blocks(made, blocks, block.bytes, bytes, out);
      });
    }
  };
  Shape shape = operand.shape;
  shape.back() = in_row * block.bytes / size;
  return computed_mosaic(dtype, shape, name_in(operand), std::move(fill_box), reads_across ? grain : Shape());
}

std::span<std::byte> gather_blocks(const Mosaic& mosaic, Box blocks, std::int64_t per_block, Scratch& scratch,
                                   std::size_t operand) {
  blocks.start.back() *= per_block;
  blocks.size.back() *= per_block;
  const std::size_t size = byte_size(mosaic.dtype, blocks.size);
  std::byte* bytes = scratch.operands.at(operand).with_room_for(size);
  gather_box(mosaic, blocks, bytes, scratch);
  return {bytes, size};
}

Mosaic quantised(const Mosaic& values, DType dtype, Block block, std::string purpose, Encode encode) {
  // An encoder widens BF16 as it reads, which spares most models a pass.
  auto fill = [block, source = values.dtype == DType::bf16 ? values : casted(values, DType::f32),
               purpose = std::move(purpose),
               encode = std::move(encode)](const Box& blocks, std::byte* out, Scratch& scratch) {
    const BlockValues weights{source.dtype, gather_blocks(source, blocks, block.elements, scratch, 0)};
    if (!encode(weights, out)) refuse_weights(weights, name_in(source), purpose);
  };
  return blockwise(dtype, block, values, block.elements, std::move(fill));
}

}  // namespace weightport
