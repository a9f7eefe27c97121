// Low-rank adapters for image and video generators, as sd-scripts, diffusers and ComfyUI name them.
#include <utility>
#include <weightport/sdk.hpp>

#include "lora/detection.hpp"
#include "lora/merge.hpp"
#include "lora/writers.hpp"

namespace lora {
namespace {

class Lora : public Merger {
 public:
  Description describe() const override {
    return {
        .name = "lora",
        .version = "2.0.0",
        .summary = "LoRA adapters for Stable Diffusion, Flux, Wan, Qwen-Image and Z-Image",
        .layouts = {{"kohya"}, {"diffusers"}, {"comfyui"}},
        .options = {
            {"lora_alpha", "the alpha of an adapter in diffusers' layout, as in adapter_config.json"},
            {"model",
             "sd1, sd2, sdxl, sd3, flux1, flux2, wan, qwen-image or z-image, where the adapter's layers do "
             "not tell"},
            {"class", "in a merge, transformers' class for a model that gets the adapter's head"},
            {"tie_word_embeddings", "in a merge, false parts the head from the embedding"}}};
  }

  Match detect(const Input& input) const override { return detect_adapter(input); }

  Plan plan(const Input& input) const override {
    Plan plan;
    Adapter adapter = read_adapter(input, plan);
    if (!plan.needs.empty()) {
      // One refusal asks for all.
      read_alphas(input, adapter, plan);
      return plan;
    }
    const bool rewrites = adapter.is_for_a_transformer || input.source() != input.target() ||
                          (input.target() != "diffusers" && !stays_as_it_is(input, adapter));
    (input.target() == "diffusers" ? write_diffusers : write_kohya)(input, std::move(adapter), plan);
    if (rewrites) {
      // What sd-scripts says of its own tensors. By the hashes, other tools would take this file for the
      // input.
      for (const char* key :
           {"sshs_model_hash", "sshs_legacy_hash", "modelspec.hash_sha256", "ss_network_alpha"}) {
        plan.metadata[key] = std::nullopt;
      }
    }
    return plan;
  }

  std::vector<std::string> base_layouts() const override {
    return {"transformers", "diffusers", "single-file"};
  }

  Merge merge(const Input& adapter, const Base& base, double scale) const override {
    return merge_into(adapter, base, scale);
  }
};

}  // namespace
}  // namespace lora

WEIGHTPORT_PLUGIN(lora::Lora)
