#include "lora/stems.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace lora {
namespace {

struct StemPrefix {
  std::string_view text;
  std::string_view component;
  std::string_view layout;
};

constexpr auto stem_prefixes = std::to_array<StemPrefix>({
    {"lora_unet_", denoiser, "kohya"},
    {"lora_transformer_", denoiser, "kohya"},
    {"lycoris_", "", "kohya"},
    {"lora_te_", "text_encoder", "kohya"},
    {"lora_te1_", "text_encoder", "kohya"},
    {"lora_te2_", "text_encoder_2", "kohya"},
    {"lora_te3_", "text_encoder_3", "kohya"},
    {"diffusion_model.", denoiser, "comfyui"},
    {"model.diffusion_model.", denoiser, "comfyui"},
    {"text_encoders.clip_l.transformer.", "text_encoder", "comfyui"},
    {"text_encoders.clip_g.transformer.", "text_encoder_2", "comfyui"},
    {"text_encoders.t5xxl.transformer.", "text_encoder_3", "comfyui"},
    {"unet.", denoiser, "diffusers"},
    {"transformer.", denoiser, "diffusers"},
    {"transformer_2.", "transformer_2", "diffusers"},
    {"text_encoder.", "text_encoder", "diffusers"},
    {"text_encoder_2.", "text_encoder_2", "diffusers"},
    {"text_encoder_3.", "text_encoder_3", "diffusers"},
    {"vae.", "vae", "diffusers"},
});

// Old diffusers and XLabs keep the matrices in an attention processor: the end of its path, and the module's.
constexpr auto processor_paths = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".self_attn.to_q_lora", ".self_attn.q_proj"},
    {".self_attn.to_k_lora", ".self_attn.k_proj"},
    {".self_attn.to_v_lora", ".self_attn.v_proj"},
    {".self_attn.to_out_lora", ".self_attn.out_proj"},
    {".processor.to_q_lora", ".to_q"},
    {".processor.to_k_lora", ".to_k"},
    {".processor.to_v_lora", ".to_v"},
    {".processor.to_out_lora", ".to_out.0"},
    {".processor.qkv_lora1", ".img_attn.qkv"},
    {".processor.proj_lora1", ".img_attn.proj"},
    {".processor.qkv_lora2", ".txt_attn.qkv"},
    {".processor.proj_lora2", ".txt_attn.proj"},
});

}  // namespace

Stem parse_stem(std::string_view stem) {
  // PEFT may have wrapped one component, or all of them together.
  Stem parsed{.is_pefts = take(stem, peft_prefix)};
  for (const StemPrefix& prefix : stem_prefixes) {
    if (!take(stem, prefix.text)) continue;
    parsed = {prefix.text, prefix.component, prefix.layout, {}, take(stem, peft_prefix) || parsed.is_pefts};
    break;
  }
  parsed.path = stem;
  for (const auto& [processor, module] : processor_paths) {
    if (stem.ends_with(processor))
      parsed.path.replace(stem.size() - processor.size(), processor.size(), module);
  }
  return parsed;
}

std::string with_underscores(std::string_view path) {
  std::string flat(path);
  std::ranges::replace(flat, '.', '_');
  return flat;
}

}  // namespace lora
