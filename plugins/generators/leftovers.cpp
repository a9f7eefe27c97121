#include "generators/leftovers.hpp"

#include <algorithm>
#include <vector>

namespace weightport::generators {

std::string_view reason_to_drop(std::string_view name) {
  const auto starts_with_any = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); });
  };
  if (name == "betas" || name == "logvar" || name == "denoiser.sigmas" ||
      starts_with_any({"alphas_cumprod", "sqrt_", "log_one_minus_", "posterior_", "model_sampling."}))
    return "the scheduler computes the noise schedule";
  if (name.starts_with("model_ema.diffusion_model")) return "a moving average, which --set ema=true takes";
  if (name == "position_ids" || name.ends_with(".position_ids")) return "a buffer that the model computes";
  if (name == "logit_scale" || name.ends_with(".logit_scale")) return "only CLIP's training reads it";
  if (name.starts_with("embedding_manager.")) return "only textual inversion's training reads it";
  const bool is_of_training = starts_with_any(
      {"model_ema.", "loss.", "first_stage_model.loss.", "first_stage_model.model_ema.", "vae.loss."});
  return is_of_training ? "only training reads it" : "";
}

void drop_leftovers(sdk::Tensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    if (!reason_to_drop(name).empty()) names.push_back(name);
  }
  for (const std::string& name : names) tensors.drop(name, std::string(reason_to_drop(name)));
}

}  // namespace weightport::generators
