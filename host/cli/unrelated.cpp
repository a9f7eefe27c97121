#include "unrelated.hpp"

#include <array>

#include "text.hpp"

namespace weightport::cli {
namespace {

using Tensors = std::vector<TensorInfo>;

Checkpoint zeros_like(const Tensors& tensors) {
  alignas(64) static constexpr std::array<std::byte, 8> zero{};
  std::vector<MemoryTensor> views;
  for (const TensorInfo& info : tensors) {
    views.push_back({.info = info, .strides = Shape(info.shape.size(), 0), .data = zero.data()});
  }
  return Checkpoint::from_memory(std::move(views));
}

// `layers` copies of each layer, with a weight and a bias. A layer's name holds "{}" for its number.
Tensors stack_of(int layers, const std::vector<std::pair<const char*, Shape>>& weights) {
  Tensors tensors;
  for (int layer = 0; layer < layers; ++layer) {
    for (const auto& [pattern, shape] : weights) {
      const std::string name = text_of(fmt::runtime(pattern), layer);
      tensors.push_back({name + ".weight", DType::f32, shape});
      tensors.push_back({name + ".bias", DType::f32, {shape.front()}});
    }
  }
  return tensors;
}

Tensors with_common_names(Tensors tensors) {
  tensors.push_back({"norm.weight", DType::f32, {8}});
  tensors.push_back({"norm.bias", DType::f32, {8}});
  tensors.push_back({"blocks.0.norm1.weight", DType::f32, {8}});
  return tensors;
}

}  // namespace

std::vector<Unrelated> unrelated_checkpoints() {
  const Tensors convolutions = stack_of(6, {{"quarry.{}.conv", {8, 8, 3, 3}}, {"quarry.{}.bn", {8}}});
  return {
      {"a single tensor", zeros_like({{"lighthouse", DType::f32, {3, 5}}})},
      {"a convolutional network", zeros_like(convolutions)},
      {"a network that has a few common names", zeros_like(with_common_names(convolutions))},
      {"a transformer whose names end as others do",
       zeros_like(stack_of(3, {{"orchard.blocks.{}.attn.qkv", {24, 8}},
                               {"orchard.layers.{}.self_attn.q_proj", {8, 8}},
                               {"orchard.layers.{}.mlp.fc1", {32, 8}},
                               {"orchard.layers.{}.norm", {8}}}))},
      {"a Flax tree", zeros_like({{"harbour/Dense_0/kernel", DType::bf16, {8, 4}},
                                  {"harbour/Dense_0/bias", DType::bf16, {4}},
                                  {"harbour/LayerNorm_0/scale", DType::bf16, {4}}})},
      {"scalars, empty tensors and odd names",
       zeros_like({{"x", DType::i64, {}},
                   {"...", DType::boolean, {0}},
                   {"blocks.", DType::u8, {2, 0, 2}},
                   {"blocks.99999999999999999999.tide", DType::f64, {}},
                   {"layers.-1.\"gr\u00fcn\" %s\\", DType::c64, {1, 1, 1, 1, 1, 1}},
                   {std::string(5000, 'w'), DType::f16, {1}}})},
      {"4,000 tensors", zeros_like(stack_of(2000, {{"meadow.{}", {2, 2}}}))},
  };
}

}  // namespace weightport::cli
