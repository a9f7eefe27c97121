#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "perceiver/rules.hpp"

namespace perceiver {

enum class Kind : uint8_t { multimodal, flow, language, conv, learned, fourier };

struct Architecture {
  Kind kind;
  const char* name;
  const char* class_name;
  void (*state_rules)(const Rules&);
  // What some name starts with, and none of a later architecture's does.
  const char* haiku_mark;
  const char* transformers_mark;
  // As released: its sizes, and what the tensors cannot tell.
  std::array<int64_t, 3> latents_width_depth;
  int64_t blocks;
  int64_t self_attention_heads;
  int64_t cross_attention_heads;

  bool is_classifier() const { return kind == Kind::conv || kind == Kind::learned || kind == Kind::fourier; }
};

// clang-format off
inline constexpr std::array<Architecture, 6> architectures{{
    {Kind::multimodal, "multimodal autoencoder", "PerceiverForMultimodalAutoencoding", multimodal,
     "multimodal_preprocessor/", "perceiver.input_preprocessor.mask.", {784, 512, 8}, 1, 8, 1},
    {Kind::flow, "optical flow model", "PerceiverForOpticalFlow", flow,
     "flow_decoder/", "perceiver.input_preprocessor.conv_after_patches.", {2048, 512, 24}, 1, 16, 1},
    {Kind::language, "language model", "PerceiverForMaskedLM", language,
     "embed", "perceiver.decoder.decoding_cross_attention.", {256, 1280, 26}, 1, 8, 8},
    {Kind::conv, "conv classifier", "PerceiverForImageClassificationConvProcessing", conv_classifier,
     "image_preprocessor/~/conv2_d_downsample/", "perceiver.input_preprocessor.convnet.", {512, 1024, 6}, 8, 8, 1},
    {Kind::learned, "learned classifier", "PerceiverForImageClassificationLearned", learned_classifier,
     "image_preprocessor/~/conv2_d/", "perceiver.input_preprocessor.convnet_1x1.", {512, 1024, 6}, 8, 8, 1},
    {Kind::fourier, "Fourier classifier", "PerceiverForImageClassificationFourier", classifier,
     "classification_decoder/", "perceiver.decoder.decoder.", {512, 1024, 6}, 8, 8, 1},
}};
// clang-format on

inline int64_t decoder_query_width(const Architecture& architecture, const Model& model) {
  const bool asks_like_inputs = architecture.kind == Kind::language || architecture.kind == Kind::flow;
  return model.size(asks_like_inputs ? input_width : query_width);
}

inline const char* mark_of(const Architecture& architecture, std::string_view layout) {
  return layout == "original" ? architecture.haiku_mark : architecture.transformers_mark;
}

// Null if there is none.
inline const Architecture* find_architecture(const Input& input, std::string_view layout) {
  for (const Architecture& architecture : architectures) {
    if (!input.under(mark_of(architecture, layout)).empty()) return &architecture;
  }
  return nullptr;
}

}  // namespace perceiver
