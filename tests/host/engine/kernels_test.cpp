#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>

#include "arithmetic/contractions.hpp"
#include "base/lazy_memory.hpp"
#include "engine/cast.hpp"
#include "engine/gather.hpp"
#include "engine/strided_copy.hpp"
#include "host/kernels/targets.hpp"
#include "tensor/dtype.hpp"

namespace weightport::test {
namespace {

using testing::ElementsAre;

class EveryTarget : public testing::TestWithParam<const Kernels*> {
 protected:
  // Repeated, so that the vector loop sees each value too. Empty where the cast overflows.
  template <class To, class From>
  std::vector<To> cast(DType from, const std::vector<From>& values, DType to) {
    std::vector<From> repeated;
    for (int i = 0; i < 100; ++i) repeated.insert(repeated.end(), values.begin(), values.end());
    std::vector<To> result(repeated.size());
    const bool finite = cast_values(from, reinterpret_cast<const std::byte*>(repeated.data()), to,
                                    reinterpret_cast<std::byte*>(result.data()), result.size(),
                                    *GetParam()) != CastOutcome::overflow;
    result.resize(finite ? values.size() : 0);
    return result;
  }
};

// The expected values in these tests are PyTorch 2.8's.
TEST_P(EveryTarget, RoundsAsPyTorchDoes) {
  const std::vector<float> values{1 + 0x1p-11F, 1 + 0x3p-11F, 0x1p-25F,    0x1.8p-25F,  -0.0F,
                                  65519,        INFINITY,     1 + 0x1p-8F, 1 + 0x3p-8F, 1e-40F};
  EXPECT_THAT(cast<std::uint16_t>(DType::f32, values, DType::f16),
              ElementsAre(0x3c00, 0x3c02, 0, 1, 0x8000, 0x7bff, 0x7c00, 0x3c04, 0x3c0c, 0));
  EXPECT_THAT(cast<std::uint16_t>(DType::f32, values, DType::bf16),
              ElementsAre(0x3f80, 0x3f80, 0x3300, 0x3340, 0x8000, 0x4780, 0x7f80, 0x3f80, 0x3f82, 1));
}

// Without an infinity among them, which would leave them all to the plain loop.
TEST_P(EveryTarget, RoundsFiniteHalvesAsPyTorchDoes) {
  const std::vector<float> values{1 + 0x1p-11F, 1 + 0x3p-11F, 0x1p-25F, 0x1.8p-25F, -0.0F, 65519, 1e-40F};
  EXPECT_THAT(cast<std::uint16_t>(DType::f32, values, DType::f16),
              ElementsAre(0x3c00, 0x3c02, 0, 1, 0x8000, 0x7bff, 0));
  EXPECT_THAT(cast<float>(DType::f16, std::vector<std::uint16_t>{0x3c02, 1, 0xfbff}, DType::f32),
              ElementsAre(1 + 0x1p-9F, 0x1p-24F, -65504));
}

TEST_P(EveryTarget, WidensFp8) {
  const std::vector<std::uint8_t> bits{1, 8, 0x7b, 0x80, 0xc3};
  EXPECT_THAT(cast<float>(DType::f8_e4m3, bits, DType::f32), ElementsAre(0x1p-9F, 0x1p-6F, 352, 0, -2.75F));
  EXPECT_THAT(cast<float>(DType::f8_e5m2, bits, DType::f32),
              ElementsAre(0x1p-16F, 0x1p-13F, 57344, 0, -3.5F));
  EXPECT_THAT(cast<float>(DType::f8_e4m3, std::vector<std::uint8_t>{0x7e, 0x7f}, DType::f32),
              ElementsAre(448, testing::IsNan()));
}

TEST_P(EveryTarget, NoticesOverflowAndKeepsNaN) {
  EXPECT_THAT(cast<std::uint16_t>(DType::f32, std::vector{1.0F, -65520.0F}, DType::f16), testing::IsEmpty());
  EXPECT_THAT(cast<std::uint16_t>(DType::f32, std::vector{3.4e38F}, DType::bf16), testing::IsEmpty());
  EXPECT_THAT(cast<float>(DType::f64, std::vector{1e39}, DType::f32), testing::IsEmpty());
  // Its payload lies wholly in the bits that a narrower type drops.
  const std::vector<std::uint32_t> nan{0x7f80'0001};
  for (const DType narrow : {DType::f16, DType::bf16}) {
    EXPECT_THAT(cast<float>(narrow, cast<std::uint16_t>(DType::f32, nan, narrow), DType::f32),
                ElementsAre(testing::IsNan()));
  }
}

TEST_P(EveryTarget, PermutesLikeAPlainLoop) {
  std::mt19937 random(7);
  for (int round = 0; round < 200; ++round) {
    const std::size_t size = std::size_t{1} << (random() % 4);
    Shape shape(1 + (random() % 4));
    for (auto& length : shape) length = 1 + static_cast<std::int64_t>(random() % (shape.size() > 2 ? 9 : 70));
    std::vector<std::size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);

    const Shape from_strides = row_major_strides(shape);
    CopyAxes axes;
    std::int64_t count = 1;
    for (const std::size_t axis : order) {
      axes.push_back({shape[axis], from_strides[axis], count});
      count *= shape[axis];
    }
    std::vector<std::byte> from(count * size);
    for (std::byte& byte : from) byte = static_cast<std::byte>(random());
    std::vector<std::byte> expected(from.size());
    for_each_position(axes,
                      [&](auto in, auto out) { std::copy_n(&from[in * size], size, &expected[out * size]); });
    std::vector<std::byte> actual(from.size());
    strided_copy(from.data(), actual.data(), axes, size, *GetParam());
    ASSERT_TRUE(actual == expected) << "round " << round;
  }
}

// A result of this size is written past the cache, where its rows start on cache lines.
TEST_P(EveryTarget, TransposesALargeMatrix) {
  constexpr std::int64_t rows = 70;
  constexpr std::int64_t columns = 150;
  constexpr std::int64_t row_bytes = 8192;
  std::mt19937 random(3);
  for (const std::int64_t size : {1, 2, 4, 8}) {
    std::vector<std::byte> from(rows * columns * size);
    for (std::byte& byte : from) byte = static_cast<std::byte>(random());
    const CopyAxes axes{{rows, columns, 1}, {columns, 1, row_bytes / size}};
    std::vector<std::byte> expected(columns * row_bytes);
    for_each_position(axes,
                      [&](auto in, auto out) { std::copy_n(&from[in * size], size, &expected[out * size]); });
    for (const std::int64_t offset : {std::int64_t{0}, size}) {
      Buffer buffer;
      std::byte* actual = buffer.with_room_for(expected.size() + offset) + offset;
      std::memset(actual, 0, expected.size());
      strided_copy(from.data(), actual, axes, size, *GetParam());
      EXPECT_EQ(std::memcmp(actual, expected.data(), expected.size()), 0)
          << size << " bytes, from " << offset;
    }
  }
}

TEST_P(EveryTarget, MultipliesMatricesAsAPlainLoopDoes) {
  std::mt19937 generator(1);
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, std::vector<float>& values) {
    values.resize(rows * columns);
    for (float& value : values) value = std::normal_distribution<float>()(generator);
    const auto bytes = std::as_bytes(std::span(values));
    return mosaic_of(DType::f32, {rows, columns}, {columns, 1},
                     std::make_shared<LazyMemory>(bytes.size(), [bytes] { return bytes.data(); }));
  };
  for (int round = 0; round < 40; ++round) {
    const auto size = [&] { return static_cast<std::int64_t>(1 + (generator() % 80)); };
    const std::int64_t rows = size();
    const std::int64_t depth = size();
    const std::int64_t columns = size();
    std::vector<float> left;
    std::vector<float> right;
    const Mosaic product =
        matrix_product(matrix(rows, depth, left), matrix(depth, columns, right), *GetParam());
    std::vector<float> expected(rows * columns);
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      for (std::int64_t k = 0; k < depth; ++k) {
        // Or the compiler could fuse it with the sum.
        const volatile float term = left[(i / columns * depth) + k] * right[(k * columns) + (i % columns)];
        expected[i] += term;
      }
    }
    std::vector<float> actual(expected.size());
    gather_range(product, 0, std::as_writable_bytes(std::span(actual)));
    ASSERT_TRUE(actual == expected) << "round " << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, EveryTarget, testing::ValuesIn(every_target()), name_of_target);

}  // namespace
}  // namespace weightport::test
