#include "arithmetic/packed.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "arithmetic/blockwise.hpp"
#include "arithmetic/ggml.hpp"
#include "base/error.hpp"

namespace weightport {
namespace {

constexpr std::array<float, 16> four_bit_values{0.0F,  0.5F,  1.0F,  1.5F,  2.0F,  3.0F,  4.0F,  6.0F,
                                                -0.0F, -0.5F, -1.0F, -1.5F, -2.0F, -3.0F, -4.0F, -6.0F};
constexpr std::size_t mxfp4_half = 16;

float low_value(std::byte codes) { return four_bit_values[std::to_integer<unsigned>(codes) & 15]; }
float high_value(std::byte codes) { return four_bit_values[std::to_integer<unsigned>(codes) >> 4]; }

// ggml's decoder would lose the sign of a zero, which the models' own library keeps.
void decode_mxfp4(const std::byte* blocks, std::span<float> out) {
  for (std::size_t first = 0; first < out.size(); first += 2 * mxfp4_half) {
    const float scale = std::ldexp(1.0F, std::to_integer<int>(*blocks++) - 127);
    for (std::size_t i = first; i < first + mxfp4_half; ++i, ++blocks) {
      out[i] = low_value(*blocks) * scale;
      out[i + mxfp4_half] = high_value(*blocks) * scale;
    }
  }
}

void decode(DType dtype, const std::byte* blocks, std::span<float> out) {
  if (is_decoded_by_ggml(dtype)) return ggml_decode(dtype, blocks, out);
  if (dtype == DType::mxfp4) return decode_mxfp4(blocks, out);
  for (std::size_t i = 0; i < out.size(); i += 2, ++blocks) {
    out[i] = low_value(*blocks);
    out[i + 1] = high_value(*blocks);
  }
}

}  // namespace

bool is_encodable(DType dtype) {
  using enum DType;
  constexpr std::array encodable{q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k};
  return std::ranges::count(encodable, dtype) > 0;
}

bool is_decodable(DType dtype) {
  return dtype == DType::f4 || dtype == DType::mxfp4 || is_decoded_by_ggml(dtype);
}

// Q8_1 and Q8_K are what ggml turns activations into, and it never decodes them.
bool is_decoded_by_ggml(DType dtype) {
  return is_packed(dtype) && ggml_code_of(dtype) && dtype != DType::mxfp4 && dtype != DType::q8_1 &&
         dtype != DType::q8_k;
}

Mosaic encoded(const Mosaic& values, DType dtype) {
  return quantised(
      values, DType::u8, block_of(dtype), text_of("for {}", name_of(dtype)),
      [dtype](BlockValues weights, std::byte* out) { return best_kernels().encode(dtype, weights, out); });
}

Mosaic decoded(const Mosaic& bytes, DType dtype, const Shape& shape) {
  const Block block = block_of(dtype);
  const auto count = static_cast<std::int64_t>(element_count(shape));
  const std::int64_t width = has_whole_rows(dtype, shape) ? shape.back() : count;
  const Shape matrix{count / width, width};
  auto fill = [=, rows = reshaped(bytes, stored_shape(dtype, matrix))](const Box& box, std::byte* out,
                                                                       Scratch& scratch) {
    const std::int64_t before = box.start[1] % block.elements;
    const std::int64_t blocks = (before + box.size[1] + block.elements - 1) / block.elements;
    const Box stored{{box.start[0], box.start[1] / block.elements * block.bytes},
                     {box.size[0], blocks * block.bytes}};
    std::byte* codes = scratch.operands[0].with_room_for(element_count(stored.size));
    gather_box(rows, stored, codes, scratch);
    const auto length = static_cast<std::size_t>(blocks * block.elements);
    if (std::cmp_equal(length, box.size[1]))
      return decode(dtype, codes, {floats_at(out), length * box.size[0]});
    const std::span line(floats_at(scratch.operands[1].with_room_for(length * sizeof(float))), length);
    for (std::int64_t row = 0; row < box.size[0]; ++row) {
      decode(dtype, codes + (row * stored.size[1]), line);
      std::copy_n(line.begin() + before, box.size[1], floats_at(out) + (row * box.size[1]));
    }
  };
  return computed_mosaic(DType::f32, matrix, name_in(bytes), std::move(fill));
}

Mosaic packed_as_mxfp4(const Mosaic& codes, const Mosaic& scales) {
  constexpr auto half = static_cast<std::int64_t>(mxfp4_half);
  Shape rows = scales.shape;
  rows.back() *= half;
  const Mosaic in_rows = reshaped(codes, rows);
  auto fill = [in_rows, scales](const Box& blocks, std::byte* out, Scratch& scratch) {
    const std::byte* pairs = gather_blocks(in_rows, blocks, half, scratch, 0).data();
    // ggml's byte j holds codes j and j + 16.
    for (const std::byte scale : gather_blocks(scales, blocks, 1, scratch, 1)) {
      *out++ = scale;
      for (std::int64_t j = 0; j < half / 2; ++j) {
        const std::byte early = pairs[j];
        const std::byte late = pairs[j + (half / 2)];
        *out++ = (early & std::byte{15}) | (late << 4);
        *out++ = (early >> 4) | (late & std::byte{0xf0});
      }
      pairs += half;
    }
  };
  return blockwise(DType::u8, block_of(DType::mxfp4), in_rows, half, std::move(fill));
}

}  // namespace weightport
