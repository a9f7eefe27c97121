// Haiku's names and shapes, which are the hub, against transformers'.
#pragma once

#include <string>
#include <weightport/sdk.hpp>

namespace perceiver {

using namespace weightport::sdk;

inline const Dim latent_count("latents");
inline const Dim latent_width("latent_width");
inline const Dim input_width("input_width");
inline const Dim query_width("query_width");  // the decoder's
inline const Dim positions("positions");
inline const Dim decoded_positions("decoded_positions");
inline const Dim vocabulary("vocabulary");
inline const Dim labels("labels");
inline const Dim stem_width("stem_width");
inline const Dim position_width("position_width");
inline const Dim projected_position_width("projected_position_width");
inline const Dim patch_width("patch_width");
inline const Dim samples_per_patch("samples_per_patch");
inline const Dim decoded_width("decoded_width");
inline const Dim label_query_width("label_query_width");

// The widths inside one kind of attention layer.
struct Attention {
  explicit Attention(const std::string& kind) : qk(kind + "_qk"), v(kind + "_v"), mlp(kind + "_mlp") {}

  Dim qk;
  Dim v;
  Dim mlp;
};

inline const Attention cross_attention("cross_attention");
inline const Attention self_attention("self_attention");
inline const Attention decoder_attention("decoder");

inline const std::string classifier_query =
    "perceiver.decoder.decoder.output_position_encodings.position_embeddings";
inline const std::string classifier_attention_bias =
    "perceiver.decoder.decoder.decoding_cross_attention.attention.output.dense.bias";

inline void linear(const Rules& rules, const std::string& haiku, const std::string& torch, const Dim& in,
                   const Dim& out) {
  rules.rename(haiku + "/w", torch + ".weight", {in, out}).transpose();
  rules.rename(haiku + "/b", torch + ".bias", {out});
}

inline void layer_norm(const Rules& rules, const std::string& haiku, const std::string& torch,
                       const Dim& width) {
  rules.rename(haiku + "/scale", torch + ".weight", {width});
  rules.rename(haiku + "/offset", torch + ".bias", {width});
}

inline void attention_and_mlp(const Rules& layer, const Attention& inner, const Dim& queries,
                              const Dim& inputs) {
  linear(layer, "attention/linear", "attention.self.query", queries, inner.qk);
  linear(layer, "attention/linear_1", "attention.self.key", inputs, inner.qk);
  linear(layer, "attention/linear_2", "attention.self.value", inputs, inner.v);
  linear(layer, "attention/linear_3", "attention.output.dense", inner.v, queries);
  linear(layer, "mlp/linear", "mlp.dense1", queries, inner.mlp);
  linear(layer, "mlp/linear_1", "mlp.dense2", inner.mlp, queries);
  layer_norm(layer, "layer_norm", "attention.self.layernorm1", queries);
}

inline void cross_attention_layer(const Rules& layer, const Attention& inner, const Dim& queries,
                                  const Dim& inputs) {
  attention_and_mlp(layer, inner, queries, inputs);
  layer_norm(layer, "layer_norm_1", "attention.self.layernorm2", inputs);
  layer_norm(layer, "layer_norm_2", "layernorm", queries);
}

inline void encoder(const Rules& rules, const std::string& name = "perceiver_encoder") {
  const Rules inside = rules.under(name + "/~/", "perceiver.");
  inside.rename("trainable_position_encoding/pos_embs", "embeddings.latents", {latent_count, latent_width});
  cross_attention_layer(inside.under("cross_attention/", "encoder.cross_attention."), cross_attention,
                        latent_width, input_width);

  const Rules layer = inside.under("self_attention{?_n}/", "encoder.self_attends.{n}.");
  attention_and_mlp(layer, self_attention, latent_width, latent_width);
  layer_norm(layer, "layer_norm_1", "layernorm", latent_width);
}

// The decoder of every model but the language one.
inline void decoder(const Rules& rules, const std::string& name, const Dim& queries, const Dim& outputs) {
  const Rules inside = rules.under(name + "/~/basic_decoder/", "perceiver.decoder.decoder.");
  cross_attention_layer(inside.under("cross_attention/", "decoding_cross_attention."), decoder_attention,
                        queries, latent_width);
  linear(inside, "output", "final_layer", queries, outputs);
}

inline Rules preprocessor(const Rules& rules, const std::string& scope) {
  return rules.under(scope, "perceiver.input_preprocessor.");
}

inline void language(const Rules& rules) {
  encoder(rules);
  const Rules text = preprocessor(rules, "");
  text.rename("embed/embeddings", "embeddings.weight", {vocabulary, input_width});
  text.rename("trainable_position_encoding/pos_embs", "position_embeddings.weight", {positions, input_width});

  const Rules inside = rules.under("basic_decoder/", "perceiver.decoder.");
  inside.rename("~/trainable_position_encoding/pos_embs", "output_position_encodings.position_embeddings",
                {decoded_positions, input_width});
  cross_attention_layer(inside.under("cross_attention/", "decoding_cross_attention."), decoder_attention,
                        input_width, latent_width);
  rules.rename("embedding_decoder/bias", "embedding_decoder.bias", {vocabulary});
}

// All of the Fourier classifier, whose preprocessor has no weights.
inline void classifier(const Rules& rules) {
  encoder(rules);
  rules.rename("classification_decoder/~/basic_decoder/~/trainable_position_encoding/pos_embs",
               classifier_query, {1, query_width});
  decoder(rules, "classification_decoder", query_width, labels);
}

inline void learned_classifier(const Rules& rules) {
  classifier(rules);
  const Rules image = preprocessor(rules, "image_preprocessor/");
  image.rename("~/conv2_d/w", "convnet_1x1.weight", {1, 1, any_size, stem_width}).permute({3, 2, 0, 1});
  image.rename("~/conv2_d/b", "convnet_1x1.bias", {stem_width});
  image.rename("~_build_network_inputs/trainable_position_encoding/pos_embs",
               "position_embeddings.position_embeddings", {positions, position_width});
  linear(image, "~_build_network_inputs/position_encoding_projector/linear", "positions_projection",
         position_width, projected_position_width);
}

inline void conv_classifier(const Rules& rules) {
  classifier(rules);
  const Rules stem = preprocessor(rules, "image_preprocessor/~/").under("conv2_d_downsample/~/", "convnet.");
  stem.rename("conv/w", "conv.weight", {any_size, any_size, any_size, stem_width}).permute({3, 2, 0, 1});

  const Rules norm = stem.under("batchnorm/", "batchnorm.");
  const Dims channels{1, 1, 1, stem_width};
  norm.rename("scale", "weight", channels).reshape({stem_width});
  norm.rename("offset", "bias", channels).reshape({stem_width});
  norm.rename("~/mean_ema/average", "running_mean", channels).reshape({stem_width});
  norm.rename("~/var_ema/average", "running_var", channels).reshape({stem_width});
  for (const char* name :
       {"~/mean_ema/counter", "~/mean_ema/hidden", "~/var_ema/counter", "~/var_ema/hidden"}) {
    norm.drop(name, "only training reads the state of a moving average");
  }
  norm.extra("num_batches_tracked", "only PyTorch counts batches, and only in training", Dims::scalar())
      .fill({.dtype = "I64"});
}

inline void flow(const Rules& rules) {
  encoder(rules);
  linear(preprocessor(rules, "image_preprocessor/"), "patches_linear", "conv_after_patches", patch_width,
         stem_width);
  decoder(rules, "flow_decoder", input_width, decoded_width);
}

inline void multimodal(const Rules& rules) {
  encoder(rules, "encoder");
  decoder(rules, "multimodal_decoder", query_width, decoded_width);
  const Rules inputs = preprocessor(rules, "multimodal_preprocessor/");
  const Rules queries = rules.under("multimodal_decoder/~decoder_query/", "perceiver.decoder.");
  for (const std::string modality : {"audio", "image", "label"}) {
    inputs.rename(modality + "_mask_token/pos_embs", "mask." + modality, {1, input_width});
    inputs.rename(modality + "_padding/pos_embs", "padding." + modality, {1, Dim(modality + "_padding")});
    queries.rename(modality + "_padding/pos_embs", "padding." + modality,
                   {1, Dim(modality + "_query_padding")});
  }
  rules.rename("classification_decoder/~/basic_decoder/~/trainable_position_encoding/pos_embs",
               "perceiver.decoder.modalities.label.decoder.output_position_encodings.position_embeddings",
               {1, label_query_width});

  const Rules outputs = rules.under("", "perceiver.output_postprocessor.modalities.");
  linear(outputs, "audio_postprocessor/linear", "audio.classifier", decoded_width, samples_per_patch);
  linear(outputs, "projection_postprocessor/linear", "image.classifier", decoded_width, Dim("colours"));
  linear(outputs, "classification_postprocessor/linear", "label.classifier", decoded_width, labels);
}

}  // namespace perceiver
