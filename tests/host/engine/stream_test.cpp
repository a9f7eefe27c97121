#include "engine/stream.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "base/lazy_memory.hpp"
#include "engine/gather.hpp"
#include "engine/tiling.hpp"
#include "plan/operations.hpp"
#include "support/refusal.hpp"

namespace weightport::test {
namespace {

// f32 tensors in memory whose values are their own offsets.
class Numbered {
 public:
  const Tensor& add(const Shape& shape, const Shape& strides, std::int64_t first = 0) {
    std::vector<float>& values = storages_.emplace_back(first + (reach_of(DType::f32, shape, strides) / 4));
    std::iota(values.begin(), values.end(), 0.0F);
    auto storage = std::make_shared<LazyMemory>(
        values.size() * 4, [&values] { return reinterpret_cast<const std::byte*>(values.data()); });
    return tensors_.emplace_back(
        Tensor{{"numbered", DType::f32, shape}, strides, storage, std::uint64_t(first) * 4});
  }

 private:
  std::deque<std::vector<float>> storages_;
  std::deque<Tensor> tensors_;
};

Shape position_of(std::int64_t flat, const Shape& shape) {
  Shape position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) position[axis] = flat % shape[axis];
  return position;
}

std::int64_t offset_of(const Shape& position, const Shape& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), std::int64_t{0});
}

// A node as a plan would have it, with its arguments kept for element_at.
struct Node {
  Json json;
  Expression value;
  std::vector<Node> operands;
};

Node node_of(Json json, std::vector<Node> operands = {}) {
  Node node{.operands = std::move(operands)};
  node.json = std::move(json);
  for (const Node& operand : node.operands) node.value.operands.edit().push_back(operand.value);
  if (!node.operands.empty()) {
    node.value.dtype = node.operands[0].value.dtype;
    node.value.shape = node.operands[0].value.shape;
  }
  Fields fields(node.json, Failure::bad_plan);
  node.value.operation = operation_named(fields.text("op")).read(fields, node.value, {});
  return node;
}

// One element, straight from the definitions in docs/plans.md.
double element_at(const Node& node, Shape position) {
  if (const Tensor* source = node.value.source) {
    const auto first = static_cast<std::int64_t>(source->offset / 4);
    return static_cast<double>(first + offset_of(position, source->strides));
  }
  const auto& op = node.json["op"].get_ref<const std::string&>();
  if (op == "fill") return node.json["value"];
  const Node* operand = node.operands.data();
  if (op == "slice") {
    position[node.json["axis"]] += node.json["start"].get<std::int64_t>();
  } else if (op == "concat") {
    const std::size_t axis = node.json["axis"];
    for (auto& at = position[axis]; at >= operand->value.shape[axis]; ++operand)
      at -= operand->value.shape[axis];
  } else if (op == "permute") {
    const Shape outer = position;
    for (std::size_t i = 0; i < outer.size(); ++i) position[node.json["axes"][i]] = outer[i];
  } else if (op == "reshape") {
    position = position_of(offset_of(position, row_major_strides(node.value.shape)), operand->value.shape);
  }
  return element_at(*operand, position);
}

// Makes random expressions of a given shape and dtype, from the outside in.
class ExpressionMaker {
 public:
  explicit ExpressionMaker(unsigned seed) : random_(seed) {}

  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(random_() % end); }

  Node make(const Shape& shape, DType dtype, int depth) {
    const std::size_t axis = shape.empty() ? 0 : below(std::ssize(shape));
    const auto inner = [&](const Shape& of) { return make(of, dtype, depth - 1); };
    const Json cast{{"op", "cast"}, {"dtype", name_of(dtype)}};
    Shape other = shape;
    switch (depth == 0 || shape.empty() ? 9 : below(6)) {
      case 0: {
        const std::int64_t start = below(3);
        other[axis] += start + below(3);
        return node_of({{"op", "slice"}, {"axis", axis}, {"start", start}, {"stop", start + shape[axis]}},
                       {inner(other)});
      }
      case 1: {
        Shape rest = shape;
        other[axis] = below(shape[axis] + 1);
        rest[axis] -= other[axis];
        const Json fill{{"op", "fill"}, {"dtype", name_of(dtype)}, {"shape", rest}, {"value", -2.5}};
        const Node second = below(4) == 0 ? node_of(fill) : inner(rest);
        return node_of({{"op", "concat"}, {"axis", axis}}, {inner(other), second});
      }
      case 2:
      case 3: {
        const Shape axes = order(shape.size());
        for (std::size_t i = 0; i < axes.size(); ++i) other[axes[i]] = shape[i];
        return node_of({{"op", "permute"}, {"axes", axes}}, {inner(other)});
      }
      case 4: return node_of({{"op", "reshape"}, {"shape", shape}}, {inner(regrouped(shape, axis))});
      case 5: return node_of(cast, {make(shape, below(2) == 0 ? DType::f32 : DType::f64, depth - 1)});
      default: return node_of(cast, {Node{.value = view(shape)}});
    }
  }

 private:
  Shape order(std::size_t rank) {
    Shape axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::shuffle(axes, random_);
    return axes;
  }

  Shape regrouped(Shape shape, std::size_t axis) {
    if (below(3) == 0) {
      std::ranges::shuffle(shape, random_);
    } else if (shape[axis] % 2 == 0 && below(2) == 0) {
      shape[axis] /= 2;
      shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis) + below(2), 2);
    } else if (axis > 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
    }
    return shape;
  }

  // Dense in any order, with gaps, overlapping or broadcast.
  Expression view(const Shape& shape) {
    Shape strides = row_major_strides(shape);
    if (below(2) == 0) {
      std::int64_t stride = 1;
      for (const std::int64_t axis : order(shape.size())) {
        const std::int64_t kind = below(12);
        strides[axis] = kind == 0   ? 0
                        : kind == 1 ? (stride + 1) / 2
                        : kind == 2 ? stride + std::min(stride, below(600))
                                    : stride;
        stride = std::max(stride, strides[axis] * shape[axis]);
      }
    }
    return source_of(inputs_.add(shape, strides, below(5)));
  }

  std::mt19937 random_;
  Numbered inputs_;
};

std::vector<std::byte> streamed(const Expression& value, unsigned threads) {
  std::vector<std::byte> bytes(byte_size(value.dtype, value.shape));
  std::atomic<std::size_t> delivered = 0;
  Workers workers(threads, {});
  stream_values({&value, 1}, workers,
                [&](auto /*index*/, std::uint64_t offset, std::span<const std::byte> run) {
                  std::memcpy(&bytes.at(offset), run.data(), run.size());
                  delivered += run.size();
                });
  EXPECT_EQ(delivered, bytes.size());
  return bytes;
}

// Checks every `step`th element.
void expect_definition(const Node& node, unsigned threads, std::size_t step) {
  const Expression& value = node.value;
  const std::vector<std::byte> bytes = streamed(value, threads);
  for (std::size_t i = 0; i < bytes.size() / 4; i += step) {
    float actual = 0;
    std::memcpy(&actual, &bytes[i * 4], 4);
    ASSERT_EQ(actual, element_at(node, position_of(static_cast<std::int64_t>(i), value.shape)))
        << "element " << i;
  }
}

TEST(Stream, SmallRandomExpressionsFollowTheirDefinitions) {
  for (unsigned seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    ExpressionMaker maker(seed);
    Shape shape(maker.below(4));
    for (auto& length : shape) length = maker.below(7) + (seed % 10 == 0 ? 0 : 1);
    expect_definition(maker.make(shape, DType::f32, 5), 1, 1);
  }
}

// 64 threads make the tiles small, so that these cross many.
TEST(Stream, LargeRandomExpressionsFollowTheirDefinitions) {
  const std::vector<Shape> shapes{
      {700, 420}, {90, 330, 3, 3}, {3, 3, 190, 170}, {2, 150'001}, {12, 2, 40, 300}};
  for (unsigned seed = 0; seed < 25 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    ExpressionMaker maker(seed);
    expect_definition(maker.make(shapes[seed % shapes.size()], DType::f32, 3), seed % 2 == 0 ? 64 : 2, 61);
  }
}

TEST(Stream, AValueInAGapCannotRefuseACast) {
  const std::array values{1.0F, 1e30F, 2.0F};
  const auto storage = std::make_shared<LazyMemory>(
      sizeof values, [&] { return reinterpret_cast<const std::byte*>(values.data()); });
  const auto half = [&](std::int64_t stride) {
    const Tensor two{{"two", DType::f32, {2}}, {stride}, storage};
    return streamed(cast_expression(source_of(two), DType::f16), 1);
  };
  EXPECT_EQ(half(2), (std::vector{std::byte{0}, std::byte{0x3c}, std::byte{0}, std::byte{0x40}}));
  EXPECT_THAT([&] { half(1); }, Refuses(Failure::misfit, "'two'", "infinite"));
}

TEST(Stream, AHugeTranspositionIsMovedInBoundedTilesWithLongRuns) {
  const Tensor matrix{{"m", DType::f32, {100'000, 100'000}}, {1, 100'000}};
  const Shape tile = tile_size(lower(source_of(matrix)), 4 << 20);
  EXPECT_LE(tile[0] * tile[1] * 4, 4 << 20);
  EXPECT_THAT(tile, testing::Each(testing::Ge(128)));
}

TEST(Stream, ATransposedKernelIsReadOnceAndWrittenInWholeRows) {
  for (const std::int64_t channels : {320, 512, 640, 1280}) {
    const Tensor kernel{{"k", DType::f32, {3, 3, channels, channels}}, {3, 1, 9, 9 * channels}};
    EXPECT_THAT(tile_size(lower(source_of(kernel)), 8 << 20),
                testing::ElementsAre(3, 3, testing::Ge(128), channels));
  }
}

// Ones, which count how often they are read.
struct CountedOnes final : Storage {
  mutable std::atomic<std::uint64_t> reads{0};
  mutable std::atomic<std::uint64_t> floats{0};

  std::uint64_t size() const override { return std::uint64_t{1} << 40; }
  void read_at(std::uint64_t /*offset*/, std::span<std::byte> out) const override {
    ++reads;
    floats += out.size() / 4;
    std::fill_n(reinterpret_cast<float*>(out.data()), out.size() / 4, 1.0F);
  }
};

void expect_all(const Node& node, float expected) {
  Workers workers(4, {});
  stream_values({&node.value, 1}, workers, [&](auto /*index*/, auto /*offset*/, auto bytes) {
    const std::span values(reinterpret_cast<const float*>(bytes.data()), bytes.size() / 4);
    EXPECT_EQ(std::ranges::count(values, expected), std::ssize(values));
  });
}

TEST(Stream, WhatTilesShareIsMadeOnce) {
  constexpr std::int64_t side = 1024;
  const auto ones = std::make_shared<CountedOnes>();
  const Tensor square{{"w", DType::f32, {side, side}}, {side, 1}, ones};
  const Node w{.value = source_of(square)};
  for (const int axis : {0, 1}) {
    const Node quotients = node_of({{"op", "divide"}}, {w, node_of({{"op", "sum"}, {"axis", axis}}, {w})});
    expect_all(node_of({{"op", "permute"}, {"axes", {1, 0}}}, {quotients}), 1.0F / side);
    EXPECT_EQ(ones->floats.exchange(0), 2 * side * side);
  }
  const Tensor up{{"up", DType::f32, {side, 4}}, {4, 1}, ones};
  const Tensor down{{"down", DType::f32, {4, side}}, {side, 1}, ones};
  expect_all(node_of({{"op", "matmul"}}, {{.value = source_of(up)}, {.value = source_of(down)}}), 4);
  EXPECT_EQ(ones->floats, 2 * 4 * side);
}

TEST(Stream, AViewAcrossTheAxesOfAComputationIsNotComputedRowByRow) {
  const auto ones = std::make_shared<CountedOnes>();
  const Tensor small{{"a", DType::f32, {40, 1, 30, 1}}, {30, 30, 1, 1}, ones};
  const Tensor large{{"b", DType::f32, {1, 50, 1, 20}}, {1000, 20, 20, 1}, ones};
  const Node product =
      node_of({{"op", "multiply"}}, {{.value = source_of(small)}, {.value = source_of(large)}});
  const Node kronecker = node_of({{"op", "reshape"}, {"shape", {2000, 600}}}, {product});
  expect_all(node_of({{"op", "slice"}, {"axis", 1}, {"start", 7}, {"stop", 205}}, {kronecker}), 1);
  EXPECT_LT(ones->reads, 200);
}

TEST(Workers, TheMonitorCancelsAndRunsOnTheCallersThread) {
  const auto caller = std::this_thread::get_id();
  int calls = 0;
  Workers workers(4, [&](const Progress& /*progress*/) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    return ++calls < 3;
  });
  const auto endless = [&] {
    while (true) workers.advance(1);
  };
  EXPECT_THAT([&] { workers.run(1 << 30, endless); }, Refuses(Failure::cancelled));
}

}  // namespace
}  // namespace weightport::test
