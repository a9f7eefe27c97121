// Operations cancel and merge as they are built. That must never move an element.
#include <numeric>
#include <random>

#include "sdk/toy.hpp"

namespace weightport::sdk {
namespace {

// A tensor of rank 3, and the position in the source that each of its elements should have.
struct Tracked {
  Tensor tensor;
  std::map<Shape, int64_t> positions;
};

template <class Move>
Tracked tracked(Tensor tensor, const Tracked& from, const Move& move) {
  Tracked out{std::move(tensor), {}};
  for (const auto& [index, position] : from.positions) {
    if (const std::optional<Shape> moved = move(index)) out.positions[*moved] = position;
  }
  return out;
}

Tracked after_a_random_step(const Tracked& from, std::mt19937& random) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % static_cast<uint64_t>(end)); };
  const Shape shape = from.tensor.shape();
  const auto axis = static_cast<size_t>(below(3));
  const int64_t length = shape[axis];
  const int64_t cut = below(length);
  Shape axes{0, 1, 2};
  std::shuffle(axes.begin(), axes.end(), random);
  const auto reordered = [&](const Shape& items) {
    return Shape{items[axes[0]], items[axes[1]], items[axes[2]]};
  };
  const Tensor start = slice(from.tensor, axis, 0, cut);
  const Tensor end = slice(from.tensor, axis, cut, length);

  switch (below(5)) {
    case 0: return tracked(permute(from.tensor, axes), from, reordered);
    case 1: return {concat({start, end}, axis), from.positions};
    case 2:
      return tracked(concat({end, start}, axis), from, [&](Shape index) {
        index[axis] = (index[axis] + length - cut) % length;
        return index;
      });
    case 3:
      return tracked(end, from, [&](Shape index) {
        index[axis] -= cut;
        return index[axis] < 0 ? std::nullopt : std::optional(index);
      });
    default:
      const Shape to = reordered(shape);
      return tracked(reshape(from.tensor, to), from, [&](const Shape& index) {
        const int64_t flat = (index[0] * shape[1] + index[1]) * shape[2] + index[2];
        return Shape{flat / to[2] / to[1], flat / to[2] % to[1], flat % to[2]};
      });
  }
}

TEST(Tensor, RandomChainsKeepEveryElementInItsPlace) {
  std::mt19937 random(1);
  Tracked source{sample_of({{"x", {4, 5, 6}}}).tensors.require("x"), {}};
  for (int64_t i = 0; i < 120; ++i) source.positions[{i / 30, i / 6 % 5, i % 6}] = i;
  for (int chain = 0; chain < 200; ++chain) {
    Tracked now = source;
    for (int step = 0; step < 6; ++step) now = after_a_random_step(now, random);
    ASSERT_EQ(now.positions.size(), now.tensor.size(0) * now.tensor.size(1) * now.tensor.size(2));
    for (const auto& [index, position] : now.positions) {
      ASSERT_EQ(kit::origin_of(now.tensor, index).value().index,
                (Shape{position / 30, position / 6 % 5, position % 6}));
    }
  }
}

TEST(Tensor, AnOperationAndItsInverseLeaveNoTrace) {
  const Tensor x = sample_of({{"x", {4, 6}}}).tensors.require("x");
  for (const Tensor& same : {transpose(transpose(x)), concat(split(x, 3, 1), 1), swap_halves(swap_halves(x)),
                             reshape(reshape(x, {-1}), {4, 6}), cast(x, "F32")}) {
    EXPECT_EQ(same.node(), x.node());
  }
}

TEST(Tensor, AStackIsWrittenAndCutAsTheReshapesThatItWasGiven) {
  const Tensors tensors = sample_of({{"a", {2, 3}}, {"b", {2, 3}}, {"c", {2, 2, 3}}}).tensors;
  const Tensor a = reshape(tensors.require("a"), {1, 2, 3});
  const Tensor b = reshape(tensors.require("b"), {1, 2, 3});
  const Tensor c = tensors.require("c");
  const Tensor stack = concat({a, c, b});
  const auto json = [](const Tensor& tensor) { return detail::expression_json(*tensor.node()); };
  EXPECT_EQ(json(stack)["inputs"], Json::array({json(a), json(c), json(b)}));
  EXPECT_EQ(stack.node()->terms, 6);
  EXPECT_EQ(json(slice(stack, 0, 0, 1)), json(a));
  EXPECT_EQ(json(slice(stack, 0, 2, 4))["inputs"], Json::array({json(slice(c, 0, 1, 2)), json(b)}));
  EXPECT_EQ(reshape(slice(stack, 0, 3, 4), {2, 3}).node(), tensors.require("b").node());
  EXPECT_EQ(kit::origin_of(stack, {3, 1, 2}), (kit::Origin{"b", {1, 2}}));
}

TEST(Tensor, TheShapeAndDtypeOfATemporaryOutliveIt) {
  const Shape& shape = fill("BF16", {4, 6}).shape();
  const std::string& dtype = fill("BF16", {4, 6}).dtype();
  const Tensor in_the_freed_memory = fill("I64", {7, 7});
  EXPECT_EQ(shape, (Shape{4, 6}));
  EXPECT_EQ(dtype, "BF16");
}

TEST(Tensor, AFillKeepsTheSignOfZeroAndMustBeFinite) {
  const Json written = Json::parse(detail::expression_json(*fill("F32", {}, -0.0).node()).dump());
  EXPECT_TRUE(std::signbit(written.at("value").get<double>()));
  EXPECT_THAT([] { fill("F32", {}, -std::numeric_limits<double>::infinity()); },
              ThrowsMessage<std::logic_error>(HasSubstr("finite")));
}

TEST(Sentence, TakesACharacterAsText) {
  EXPECT_EQ(sentence("blocks", '.', 3, '/', Shape{1}), "blocks.3/[1]");
}

TEST(Tensor, AnImpossibleOperationIsRefusedByName) {
  const Tensor x = kit::Sample().set("x", {4, 6}, "I64").tensors.require("x");
  const std::vector<std::function<void()>> operations{
      [&] { slice(x, 0, 2, 5); },   [&] { slice(x, 2, 0, 1); },     [&] { split(x, 3); },
      [&] { reshape(x, {5, -1}); }, [&] { permute(x, {2, 1, 0}); }, [&] { concat({x, transpose(x)}); },
      [&] { cast(x, "F16"); },      [&] { resize(x, {}); }};
  for (const auto& operation : operations) EXPECT_THAT(operation, ThrowsMessage<Refusal>(HasSubstr("'x'")));
}

}  // namespace
}  // namespace weightport::sdk
