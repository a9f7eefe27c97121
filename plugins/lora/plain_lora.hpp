// Which keys of PEFT's LoraConfig change what an adapter is. The language models' adapters share this.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <weightport/sdk.hpp>

namespace lora {

using weightport::sdk::Json;

// Whether a key leaves W + scale * up * down as all that the adapter does.
inline bool is_plain_lora(std::string_view key, const Json& value) {
  constexpr auto any_value = std::to_array<std::string_view>({
      // These give the scale, and the model.
      "r",
      "rank_pattern",
      "lora_alpha",
      "alpha_pattern",
      "use_rslora",
      "auto_mapping",
      // These choose the modules, which the tensors show.
      "target_modules",
      "exclude_modules",
      "layers_to_transform",
      "layers_pattern",
      // These are for training and bookkeeping, or count only with a key that is not in this list.
      "lora_dropout",
      "inference_mode",
      "task_type",
      "base_model_name_or_path",
      "revision",
      "peft_version",
      "runtime_config",
      "qalora_group_size",
      "eva_config",
      "corda_config",
      "loftq_config",
      "lora_ga_config",
      // These say how the base model's layers are stored, which the pairs do not follow.
      "fan_in_fan_out",
      "merge_weights",
      "megatron_core",
      "megatron_config",
      "ensure_weight_tying",
  });
  // A feature that is off, known to us or not.
  if (value.empty() || value == false || std::ranges::count(any_value, key) > 0) return true;
  if (key == "peft_type") return value == "LORA";
  if (key == "bias") return value == "none";
  // The other ways to start (PiSSA, OLoRA, CorDA, LoftQ, LoRA-GA) change the base model's weights.
  return key == "init_lora_weights" &&
         (value == true || value == "gaussian" || value == "eva" || value == "orthogonal");
}

}  // namespace lora
