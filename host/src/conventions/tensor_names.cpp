#include "conventions/tensor_names.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "tensor/dtype.hpp"

namespace weightport {
namespace {

// A model may have a `module` of its own, so that counts only at the start of every name.
constexpr std::array<std::string_view, 4> wrappers{"module.", "_orig_mod.", "_checkpoint_wrapped_module.",
                                                   "_fsdp_wrapped_module."};

bool contains_any(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != text.npos; });
}

std::string_view leaf_of(std::string_view name) { return name.substr(name.find_last_of("./") + 1); }

std::string_view parent_of(std::string_view name) {
  const std::size_t separator = name.find_last_of("./");
  return name.substr(0, separator == std::string_view::npos ? 0 : separator);
}

// Whether its elements could be a weight's codes. Masks and index tables are integers too.
bool may_hold_codes(const TensorInfo& tensor) {
  if (is_float8(tensor.dtype)) return true;
  if (is_floating(tensor.dtype) || tensor.dtype == DType::boolean || element_size(tensor.dtype) > 4)
    return false;
  return !tensor.shape.empty() && !contains_any(leaf_of(tensor.name), {"bias", "mask", "index", "_ids"});
}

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

const TensorInfo* find_quantisation_scale(std::span<const TensorInfo> tensors) {
  // A scale stands beside its codes (fp8, GPTQ, MLX), under them (bitsandbytes), or above them (quanto).
  std::unordered_set<std::string_view> places;
  for (const TensorInfo& tensor : tensors) {
    const std::string_view leaf = leaf_of(tensor.name);
    // In a file that is all fp8, a norm's `scale` is a weight like any other.
    if (!may_hold_codes(tensor) || contains_any(leaf, {"scale"})) continue;
    places.insert({tensor.name, parent_of(tensor.name)});
    if (leaf == "_data") places.insert(parent_of(parent_of(tensor.name)));
  }
  if (places.empty()) return nullptr;
  const auto found = std::ranges::find_if(tensors, [&](const TensorInfo& tensor) {
    const std::string_view leaf = leaf_of(tensor.name);
    return contains_any(leaf, {"weight_scale", "scale_weight"}) ||
           (contains_any(leaf, {"scale", "absmax", "quant_map", "SCB"}) && leaf != "logit_scale" &&
            places.contains(parent_of(tensor.name)));
  });
  return found == tensors.end() ? nullptr : &*found;
}

std::string_view use_of_metadata(std::string_view key) {
  if (key == "lora_adapter_metadata") return "it gives the adapter's strength";
  return key == "_quantization_metadata" ? "it says how the weights are quantised" : "";
}

std::string_view advice_for_name(std::string_view name) {
  if (name.ends_with("_flat_param")) {
    return "FSDP has flattened its parameters, so their names and shapes are not in the file. Save a full or "
           "a "
           "sharded state dict instead";
  }
  if (name.starts_with("shadow_params.") || contains_any(name, {".shadow_params."})) {
    return "'shadow_params' is a moving average kept as a list, so its tensors have no names. Copy it into "
           "the "
           "model, and save that";
  }
  if (contains_any(name, {"base_model.model."}) && contains_any(name, {".lora_A."})) {
    return "It has PEFT's LoRA layers. Merge them into the base model first, with merge_and_unload()";
  }
  return "";
}

}  // namespace weightport
