#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "host/kernels/targets.hpp"

namespace weightport::test {
namespace {

using enum DType;
using Values = std::vector<float>;
using Bytes = std::vector<std::byte>;

constexpr std::array block_types{q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k};
constexpr std::size_t longest_block = 256;

// The same values on every processor and with any C library.
class Draws {
 public:
  explicit Draws(unsigned seed) : random_(seed) {}

  int from(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  float unit() { return std::ldexp(static_cast<float>(from(0, (1 << 24) - 1)), -24); }
  float sign() { return from(0, 1) == 0 ? 1.0F : -1.0F; }
  float bell() {
    int sum = 0;
    for (int i = 0; i < 4; ++i) sum += from(-(1 << 22), 1 << 22);
    return std::ldexp(static_cast<float>(sum), -24);
  }

 private:
  std::mt19937 random_;
};

// Magnitudes stay within `size`.
struct Pattern {
  const char* name;
  void (*fill)(std::span<float> run, float size, Draws& draws);
};

constexpr std::array<Pattern, 10> patterns{{
    {"weights", [](auto run, float size,
                   Draws& draws) { std::ranges::generate(run, [&] { return draws.bell() * size; }); }},
    {"zeros", [](auto run, float, Draws&) { std::ranges::fill(run, 0.0F); }},
    {"zeros of either sign",
     [](auto run, float, Draws& draws) { std::ranges::generate(run, [&] { return draws.sign() * 0; }); }},
    {"constant", [](auto run, float size, Draws& draws) { std::ranges::fill(run, draws.bell() * size); }},
    {"nearly constant",
     [](auto run, float size, Draws& draws) {
       const auto bits = std::bit_cast<std::uint32_t>(draws.bell() * size);
       const int spread = 1 << draws.from(0, 12);
       std::ranges::generate(run, [&] { return std::bit_cast<float>(bits + draws.from(0, spread)); });
     }},
    {"one outlier",
     [](auto run, float size, Draws& draws) {
       const float rest = std::ldexp(size, -draws.from(3, 30));
       std::ranges::generate(run, [&] { return draws.bell() * rest; });
       const float outlier = draws.sign() * size;
       run[draws.from(0, static_cast<int>(run.size()) - 1)] = outlier;
     }},
    {"all positive", [](auto run, float size,
                        Draws& draws) { std::ranges::generate(run, [&] { return draws.unit() * size; }); }},
    {"all negative",
     [](auto run, float size, Draws& draws) {
       std::ranges::generate(run, [&] { return (draws.unit() + 1) * -size / 2; });
     }},
    {"sparse",
     [](auto run, float size, Draws& draws) {
       std::ranges::generate(run, [&] { return draws.from(0, 7) == 0 ? draws.bell() * size : 0; });
     }},
    {"ties",
     [](auto run, float size, Draws& draws) {
       const int steps = std::array{1, 16, 30, 32, 62, 254}[draws.from(0, 5)];
       std::ranges::generate(run, [&] { return static_cast<float>(draws.from(-steps, steps)) * size / 256; });
       run[0] = static_cast<float>(steps) * size / 256;
     }},
}};

// Powers of two: those of real weights, of denormals, of scales that F16 barely holds, and all of them.
constexpr std::array<std::pair<int, int>, 5> sizes{{{-8, 2}, {-149, -115}, {-26, -8}, {8, 15}, {-149, 15}}};

// Without a pattern, each run of 16 or 32 values has its own, and its own size.
Values drawn(const Pattern* pattern, std::pair<int, int> powers, std::size_t count, Draws& draws) {
  Values values(count);
  const std::size_t length = pattern != nullptr ? longest_block : std::size_t{16} << draws.from(0, 1);
  for (std::size_t first = 0; first < count; first += length) {
    const float size = std::ldexp(1.0F, draws.from(powers.first, powers.second));
    const Pattern& chosen = pattern != nullptr ? *pattern : patterns[draws.from(0, patterns.size() - 1)];
    chosen.fill(std::span(values).subspan(first, length), size, draws);
  }
  return values;
}

struct Sample {
  std::string name;
  Values values;
  std::vector<std::uint16_t> as_bf16;  // if they are

  BlockValues weights() const {
    return as_bf16.empty() ? BlockValues{f32, std::as_bytes(std::span(values))}
                           : BlockValues{bf16, std::as_bytes(std::span(as_bf16))};
  }
};

Sample in_bf16(Sample sample) {
  sample.name += ", as BF16";
  for (float& value : sample.values) {
    sample.as_bf16.push_back(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16));
    value = std::bit_cast<float>(std::uint32_t{sample.as_bf16.back()} << 16);
  }
  return sample;
}

// Their counts of blocks leave every remainder of the lanes. --gtest_random_seed gives others.
std::vector<Sample> samples() {
  Draws draws(GTEST_FLAG_GET(random_seed));
  std::vector<Sample> all;
  for (const auto& powers : sizes) {
    for (std::size_t number = 0; number < patterns.size() + 4; ++number) {
      const Pattern* pattern = number < patterns.size() ? &patterns[number] : nullptr;
      all.push_back({std::string(pattern != nullptr ? pattern->name : "mixed") + " from 2^" +
                         std::to_string(powers.first),
                     drawn(pattern, powers, draws.from(1, 24) * longest_block, draws)});
      all.push_back(in_bf16(all.back()));
    }
  }
  return all;
}

std::size_t size_as(DType dtype, const Values& values) {
  return values.size() / block_of(dtype).elements * block_of(dtype).bytes;
}

std::ptrdiff_t first_difference(const Bytes& a, const Bytes& b) {
  return a == b ? -1 : std::ranges::mismatch(a, b).in1 - a.begin();
}

class Encoders : public testing::TestWithParam<const Kernels*> {};

class AgainstGgml : public Encoders {
 protected:
  void SetUp() override {
    if (std::string_view(GGML_LIBRARY).ends_with("NOTFOUND")) GTEST_SKIP() << "this build has no ggml";
    void* library = dlopen(GGML_LIBRARY, RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    quantize_ = reinterpret_cast<Quantize>(dlsym(library, "ggml_quantize_chunk"));
    validate_ = reinterpret_cast<Validate>(dlsym(library, "ggml_validate_row_data"));
  }

  Bytes ggmls(DType dtype, const Values& values) const {
    Bytes blocks(size_as(dtype, values));
    quantize_(ggml_code_of(dtype).value(), values.data(), blocks.data(), 0, 1, std::ssize(values), nullptr);
    return blocks;
  }

  bool has_finite_scales(DType dtype, const Bytes& blocks) const {
    testing::internal::CaptureStderr();
    const bool is_valid = validate_(ggml_code_of(dtype).value(), blocks.data(), blocks.size());
    testing::internal::GetCapturedStderr();
    return is_valid;
  }

 private:
  using Quantize = std::size_t (*)(unsigned type, const float* values, void* out, std::int64_t start,
                                   std::int64_t rows, std::int64_t width, const float* importance);
  using Validate = bool (*)(unsigned type, const void* blocks, std::size_t bytes);
  Quantize quantize_ = nullptr;
  Validate validate_ = nullptr;
};

TEST_P(AgainstGgml, EveryTypeHasTheSameBytes) {
  for (const Sample& sample : samples()) {
    for (const DType dtype : block_types) {
      Bytes ours(size_as(dtype, sample.values), std::byte{0xa5});
      ASSERT_TRUE(GetParam()->encode(dtype, sample.weights(), ours.data()))
          << name_of(dtype) << ", " << sample.name;
      EXPECT_EQ(first_difference(ours, ggmls(dtype, sample.values)), -1)
          << name_of(dtype) << ", " << sample.name;
    }
  }
}

TEST_P(AgainstGgml, TheLargestValuesAreRefusedJustWhereAScaleWouldBeInfinite) {
  Draws draws(GTEST_FLAG_GET(random_seed));
  for (const DType dtype : block_types) {
    std::array<int, 2> outcomes{};
    for (int round = 0; round < 180; ++round) {
      const int power = 15 + (round / 10);
      const Values values = drawn(&patterns[round % patterns.size()], {power, power}, longest_block, draws);
      const Bytes expected = ggmls(dtype, values);
      Bytes ours(expected.size());
      const bool fits = GetParam()->encode(dtype, {f32, std::as_bytes(std::span(values))}, ours.data());
      ASSERT_EQ(fits, has_finite_scales(dtype, expected)) << name_of(dtype) << ", round " << round;
      ASSERT_TRUE(!fits || ours == expected) << name_of(dtype) << ", round " << round;
      ++outcomes[fits ? 1 : 0];
    }
    EXPECT_GT(std::ranges::min(outcomes), 0) << name_of(dtype);
  }
}

TEST_P(Encoders, RefuseWhatNoBlockHoldsWhereverItStands) {
  using Limits = std::numeric_limits<float>;
  Draws draws(1);
  const Values sound = drawn(patterns.data(), {0, 0}, 17 * longest_block, draws);
  Bytes out(sound.size() * sizeof(float));
  for (const float value : {Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::infinity(),
                            -Limits::infinity(), Limits::max(), Limits::lowest()}) {
    for (const int place : {0, 1, draws.from(2, 4000), static_cast<int>(sound.size()) - 1}) {
      Sample wide{.values = sound};
      wide.values[place] = value;
      for (const Sample& sample : {wide, in_bf16(wide)}) {
        for (const DType dtype : block_types)
          EXPECT_FALSE(GetParam()->encode(dtype, sample.weights(), out.data()))
              << name_of(dtype) << ", " << value;
        for (const auto result : {AffineResult::codes, AffineResult::scales, AffineResult::biases})
          EXPECT_FALSE(GetParam()->encode_affine({}, result, sample.weights(), out.data())) << value;
      }
    }
  }
}

// The codes, scales and biases by MLX's rule, a value at a time. tests/parity compares with MLX itself.
std::array<Bytes, 3> plain_affine(const Values& values, Affine scheme) {
  std::array<Bytes, 3> results{Bytes(values.size() * scheme.bits / 8)};
  const auto append = [](Bytes& bytes, float value) {
    for (const std::byte byte : std::bit_cast<std::array<std::byte, 4>>(value)) bytes.push_back(byte);
  };
  const auto steps = static_cast<float>((1 << scheme.bits) - 1);
  std::size_t bit = 0;
  for (std::size_t first = 0; first < values.size(); first += scheme.group) {
    const auto group = std::span(values).subspan(first, scheme.group);
    const auto [least, most] = std::ranges::minmax(group);
    const bool from_least = std::abs(least) > std::abs(most);
    const float edge = from_least ? least : most;
    const float step = std::max((most - least) / steps, 1e-7F) * (from_least ? 1.0F : -1.0F);
    const float edge_code = std::nearbyint(edge / step);
    const float scale = edge_code == 0 ? step : edge / edge_code;
    const float bias = edge_code == 0 ? 0 : edge;
    append(results[1], scale);
    append(results[2], bias);
    for (const float value : group) {
      const auto code =
          static_cast<unsigned>(std::nearbyint(std::clamp((value - bias) / scale, 0.0F, steps)));
      for (int i = 0; i < scheme.bits; ++i, ++bit)
        results[0][bit / 8] |= static_cast<std::byte>((code >> i & 1) << bit % 8);
    }
  }
  return results;
}

TEST_P(Encoders, AffineGroupsAreThoseOfAPlainLoop) {
  Draws draws(2);
  for (Sample& sample : samples()) {
    const Affine scheme{draws.from(2, 8), std::array{32, 64, 96, 128, 1024}[draws.from(0, 4)]};
    sample.values.resize(sample.values.size() / scheme.group * scheme.group);
    if (!sample.as_bf16.empty()) sample.as_bf16.resize(sample.values.size());
    const std::array expected = plain_affine(sample.values, scheme);
    for (std::size_t result = 0; result < expected.size(); ++result) {
      Bytes ours(expected[result].size(), std::byte{0xa5});
      ASSERT_TRUE(GetParam()->encode_affine(scheme, static_cast<AffineResult>(result), sample.weights(),
                                            ours.data()));
      EXPECT_EQ(first_difference(ours, expected[result]), -1)
          << sample.name << ", " << scheme.bits << " bits in groups of " << scheme.group << ", result "
          << result;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Encoders, testing::ValuesIn(every_target()), name_of_target);
INSTANTIATE_TEST_SUITE_P(Kernels, AgainstGgml, testing::ValuesIn(every_target()), name_of_target);

}  // namespace
}  // namespace weightport::test
