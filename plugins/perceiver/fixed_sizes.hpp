// Sizes that Haiku leaves free and transformers' classes do not. Other weights convert all the same, since a
// model can be put together from transformers' parts, so the user is told.
#pragma once

#include <string>
#include <vector>

#include "perceiver/architectures.hpp"

namespace perceiver {

struct FixedSize {
  const char* what;
  int64_t actual;
  int64_t fixed;
};

inline int64_t fourier_width(int64_t bands, int64_t axes) { return (2 * bands + 1) * axes; }

inline std::vector<FixedSize> fixed_by_task(Kind kind, const Model& model) {
  const int64_t inputs = model.size(input_width);
  switch (kind) {
    case Kind::language:
      return {{"the decoder's query channels", model.size(decoder_attention.qk), 256},
              {"the decoder's value channels", model.size(decoder_attention.v), inputs},
              {"the decoder's positions", model.size(decoded_positions), model.size(positions)}};
    case Kind::learned:
      return {{"the preprocessor's channels", model.size(stem_width), 256},
              {"the positions' channels", model.size(position_width), 256},
              {"the encoder's input channels", inputs, 512}};
    case Kind::fourier: return {{"the encoder's input channels", inputs, 3 + fourier_width(64, 2)}};
    case Kind::conv:
    case Kind::flow:
      return {{"the preprocessor's channels", model.size(stem_width), 64},
              {"the encoder's input channels", inputs, 64 + fourier_width(64, 2)}};
    case Kind::multimodal:
      return {
          {"the audio's Fourier channels",
           inputs - model.size(Dim("audio_padding")) - model.size(samples_per_patch), fourier_width(192, 1)},
          {"the video's channels", inputs - model.size(Dim("image_padding")), 48 + fourier_width(32, 3)}};
  }
  return {};
}

// The configuration has fewer keys than the layers have widths.
inline std::vector<FixedSize> fixed_by_configuration(const Architecture& architecture, const Model& model,
                                                     const Json& config) {
  const int64_t latent = model.size(latent_width);
  const int64_t queries = decoder_query_width(architecture, model);
  const int64_t cross_qk = model.size(cross_attention.qk);
  const auto stated = [&](const char* key, int64_t otherwise) {
    return member(config, key).is_null() ? otherwise : member(config, key).get<int64_t>();
  };
  std::vector<FixedSize> sizes{
      {"the cross-attention's query channels", cross_qk, stated("qk_channels", cross_qk)},
      {"the cross-attention's value channels", model.size(cross_attention.v), stated("v_channels", cross_qk)},
      {"the cross-attention's MLP width", model.size(cross_attention.mlp),
       latent * stated("cross_attention_widening_factor", 1)},
      {"the self-attention's value channels", model.size(self_attention.v), latent},
      {"the self-attention's MLP width", model.size(self_attention.mlp),
       latent * stated("self_attention_widening_factor", 1)},
      {"the decoder's MLP width", model.size(decoder_attention.mlp), queries}};
  if (architecture.is_classifier()) sizes.push_back({"the decoder's query width", queries, latent});
  if (architecture.kind != Kind::language) {
    const int64_t width = member(config, "cross_attention_shape_for_attention") == "q" ? queries : latent;
    sizes.push_back({"the decoder's query channels", model.size(decoder_attention.qk), width});
    sizes.push_back({"the decoder's value channels", model.size(decoder_attention.v), width});
  }
  return sizes;
}

// Of the first size that differs, if one does.
inline std::vector<std::string> fixed_size_notes(const Architecture& architecture, const Model& model,
                                                 const Json& config) {
  std::vector<FixedSize> sizes = fixed_by_task(architecture.kind, model);
  const std::vector<FixedSize> configured = fixed_by_configuration(architecture, model, config);
  sizes.insert(sizes.end(), configured.begin(), configured.end());
  for (const FixedSize& size : sizes) {
    if (size.actual == size.fixed) continue;
    return {sentence(architecture.class_name, " fixes ", size.what, " at ", size.fixed,
                     ", but this model has ", size.actual,
                     ": it loads only into a PerceiverModel built with its own sizes")};
  }
  return {};
}

}  // namespace perceiver
