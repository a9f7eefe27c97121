#pragma once

#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>
#include <weightport/host.hpp>

namespace weightport::test {

struct SampleTensor {
  Shape shape;
  std::vector<float> values;
};

using Sample = std::map<std::string, SampleTensor>;

// A DINOv2 of one block, in the original layout. No two of its values are equal.
inline Sample dinov2_sample(std::int64_t width) {
  Sample sample;
  float count = 0;
  const auto add = [&](const std::string& name, const Shape& shape) {
    std::vector<float> values(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
    for (float& value : values) value = ++count / 1024;
    sample[name] = {shape, std::move(values)};
  };
  const auto add_layer = [&](const std::string& name, const Shape& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape.front()});
  };
  add("cls_token", {1, 1, width});
  add("pos_embed", {1, 5, width});
  add("mask_token", {1, width});
  add_layer("patch_embed.proj", {width, 3, 2, 2});
  add_layer("blocks.0.norm1", {width});
  add_layer("blocks.0.attn.qkv", {3 * width, width});
  add_layer("blocks.0.attn.proj", {width, width});
  add("blocks.0.ls1.gamma", {width});
  add_layer("blocks.0.norm2", {width});
  add_layer("blocks.0.mlp.fc1", {4 * width, width});
  add_layer("blocks.0.mlp.fc2", {width, 4 * width});
  add("blocks.0.ls2.gamma", {width});
  add_layer("norm", {width});
  return sample;
}

inline Checkpoint checkpoint_of(const Sample& sample) {
  std::vector<MemoryTensor> tensors;
  for (const auto& [name, tensor] : sample) {
    tensors.push_back({.info = {name, DType::f32, tensor.shape}, .data = tensor.values.data()});
  }
  return Checkpoint::from_memory(std::move(tensors));
}

// In transformers' layout, this tensor is the middle third of qkv.
inline constexpr const char* key_weight = "encoder.layer.0.attention.attention.key.weight";

inline std::vector<float> key_weight_of(const Sample& sample) {
  const std::vector<float>& qkv = sample.at("blocks.0.attn.qkv.weight").values;
  const auto third = std::ssize(qkv) / 3;
  return {qkv.begin() + third, qkv.end() - third};
}

}  // namespace weightport::test
