#include "arithmetic/affine.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "arithmetic/blockwise.hpp"
#include "base/error.hpp"

namespace weightport {
namespace {

struct Line {
  float scale = 0;
  float bias = 0;
};

// The value of the largest magnitude is code 0, and some code is exactly zero.
Line line_through(std::span<const float> group, float steps) {
  float least = group.front();
  float most = group.front();
  for (const float value : group) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const bool from_least = std::abs(least) > std::abs(most);
  const float edge = from_least ? least : most;
  const float scale = std::max((most - least) / steps, 1e-7F) * (from_least ? 1.0F : -1.0F);
  const float edge_code = std::nearbyint(edge / scale);
  return edge_code == 0 ? Line{scale, 0} : Line{edge / edge_code, edge};
}

std::byte* put_codes(std::span<const float> group, Line line, std::int64_t bits, std::byte* out) {
  // Adding this leaves no fraction, and rounds to even.
  constexpr float rounder = 0x1p23F;
  const auto steps = static_cast<float>((1 << bits) - 1);
  std::uint64_t pending = 0;
  std::int64_t filled = 0;
  for (const float value : group) {
    const float code = (std::clamp((value - line.bias) / line.scale, 0.0F, steps) + rounder) - rounder;
    pending |= static_cast<std::uint64_t>(static_cast<std::int32_t>(code)) << filled;
    filled += bits;
    if (filled < 32) continue;
    std::memcpy(out, &pending, sizeof(std::uint32_t));
    out += sizeof(std::uint32_t);
    pending >>= 32;
    filled -= 32;
  }
  return out;
}

}  // namespace

Mosaic affine_result(const Mosaic& values, Affine scheme, AffineResult result) {
  auto fill = [=, floats = casted(values, DType::f32)](const Box& groups, std::byte* out, Scratch& scratch) {
    const auto [run, largest] = gather_finite(floats, groups, scheme.group, scratch);
    // Far beyond any weight, and the quotients below stay finite.
    if (constexpr float most = 1e30F; largest > most)
      fail(Failure::misfit, "{} holds {}, which is too large to quantise", quote(name_in(floats)), largest);
    for (std::int64_t number = 0; number < std::ssize(run) / scheme.group; ++number) {
      const std::span group = run.subspan(number * scheme.group, scheme.group);
      const Line line = line_through(group, static_cast<float>((1 << scheme.bits) - 1));
      if (result == AffineResult::codes) {
        out = put_codes(group, line, scheme.bits, out);
      } else {
        floats_at(out)[number] = result == AffineResult::scales ? line.scale : line.bias;
      }
    }
  };
  const bool is_codes = result == AffineResult::codes;
  const Block block{scheme.group, is_codes ? scheme.group * scheme.bits / 8 : std::int64_t{sizeof(float)}};
  return blockwise(is_codes ? DType::u32 : DType::f32, block, values, scheme.group, std::move(fill));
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
