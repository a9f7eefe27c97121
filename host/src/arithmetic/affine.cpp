#include "arithmetic/affine.hpp"

#include <utility>

#include "arithmetic/blockwise.hpp"

namespace weightport {

Mosaic affine_result(const Mosaic& values, Affine scheme, AffineResult result) {
  return quantised(values, result == AffineResult::codes ? DType::u32 : DType::f32, block_of(scheme, result),
                   "to quantise", [=](BlockValues weights, std::byte* out) {
                     return best_kernels().encode_affine(scheme, result, weights, out);
                   });
}

Mosaic affine_values(const Mosaic& codes, const Mosaic& scales, const Mosaic& biases, Affine scheme) {
  const std::int64_t words = scheme.group * scheme.bits / 32;
  auto fill = [=, factors = casted(scales, DType::f32), offsets = casted(biases, DType::f32)](
                  const Box& groups, std::byte* out, Scratch& scratch) {
    const auto count = static_cast<std::int64_t>(element_count(groups.size));
    const std::byte* next = gather_blocks(codes, groups, words, scratch, 0).data();
    const std::span values(floats_at(out), count * scheme.group);
    unsigned pending = 0;
    std::int64_t filled = 0;
    for (float& value : values) {
      if (filled < scheme.bits)
        pending |= std::to_integer<unsigned>(*next++) << std::exchange(filled, filled + 8);
      value = static_cast<float>(pending & ((1U << scheme.bits) - 1));
      pending >>= scheme.bits;
      filled -= scheme.bits;
    }
    const float* scale = floats_at(gather_blocks(factors, groups, 1, scratch, 0).data());
    const float* bias = floats_at(gather_blocks(offsets, groups, 1, scratch, 1).data());
    for (std::int64_t number = 0; number < count; ++number) {
      for (float& value : values.subspan(number * scheme.group, scheme.group))
        value = (value * scale[number]) + bias[number];
    }
  };
  const Block block{scheme.group, scheme.group * std::int64_t{sizeof(float)}};
  return blockwise(DType::f32, block, codes, words, std::move(fill));
}

}  // namespace weightport
