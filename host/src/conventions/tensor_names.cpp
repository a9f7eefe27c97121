#include "conventions/tensor_names.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "conventions/scaled_fp8.hpp"

namespace weightport {
namespace {

// A model may have a `module` of its own, so that counts only at the start of every name.
constexpr std::array<std::string_view, 4> wrappers{"module.", "_orig_mod.", "_checkpoint_wrapped_module.",
                                                   "_fsdp_wrapped_module."};

}  // namespace

std::string_view leading_wrapper(std::string_view name) {
  const auto* found = std::ranges::find_if(wrappers, [&](auto wrapper) { return name.starts_with(wrapper); });
  return found == wrappers.end() ? "" : *found;
}

std::optional<std::string> without_inner_wrappers(std::string_view name) {
  if (!name.starts_with('_') && name.find("._") == std::string_view::npos) return std::nullopt;
  std::string plain;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view step = rest.substr(0, std::min(rest.find('.'), rest.size() - 1) + 1);
    if (!step.starts_with('_') || leading_wrapper(step).empty()) plain += step;
    rest.remove_prefix(step.size());
  }
  return plain.size() == name.size() ? std::nullopt : std::optional(plain);
}

std::string_view block_of_tensor(std::string_view name) {
  std::size_t module_end = name.npos;
  for (std::size_t start = 0, end = 0; (end = name.find_first_of("./", start)) != name.npos;
       start = end + 1) {
    const std::string_view step = name.substr(start, end - start);
    const std::string_view number = step.substr(step.find_last_of('_') + 1);
    if (end > 0) module_end = end;
    if (!number.empty() && number.find_first_not_of("0123456789") == number.npos) break;
  }
  return name.substr(0, module_end);
}

bool is_adapter_tensor(std::string_view name) {
  return contains_any(name, {"lora_", "lora.", "lycoris_", "hada_w", "lokr_w"});
}

std::string_view use_of_metadata(std::string_view key) {
  if (key == "lora_adapter_metadata") return "it gives the adapter's strength";
  return key == quantised_layers_key ? "it says how the weights are quantised" : "";
}

std::string_view advice_for_name(std::string_view name) {
  if (name.ends_with("_flat_param")) {
    return "FSDP has flattened its parameters, so their names and shapes are not in the file. Save a full or "
           "a sharded state dict instead";
  }
  if (name.starts_with("shadow_params.") || contains_any(name, {".shadow_params."})) {
    return "'shadow_params' is a moving average kept as a list, so its tensors have no names. Copy it into "
           "the model, and save that";
  }
  if (name.ends_with(".quant_map") || name.ends_with(".qweight"))
    return "Its weights are quantised in a way that cannot be undone. Convert the model that it was made "
           "from";
  if (name.ends_with("weight_scale_inv") || name.ends_with("weight_scale"))
    return "Its weights are quantised. Add --dequantize for plain floats";
  if (contains_any(name, {"base_model.model."}) && contains_any(name, {".lora_A."})) {
    return "It has PEFT's LoRA layers. Merge an adapter into its model with --lora, or take it to GGUF with "
           "that model's folder as --base. A whole model needs merge_and_unload() first";
  }
  return "";
}

}  // namespace weightport
