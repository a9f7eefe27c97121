// What training wrappers and quantisers do to tensors' names and headers, whatever the model.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weightport {

// "module." or another wrapper's attribute, if the name starts with one; otherwise nothing.
std::string_view leading_wrapper(std::string_view name);

// The name without the wrappers that may stand anywhere in it, if it has any.
std::optional<std::string> without_inner_wrappers(std::string_view name);

// The start of the name up to its first number, as "layers.3" or "encoder/block_3"; otherwise its module.
std::string_view block_of_tensor(std::string_view name);

bool is_adapter_tensor(std::string_view name);

// What a loader takes from this entry of a header, if the tensors mean something else without it.
std::string_view use_of_metadata(std::string_view key);

// What this name shows to be wrong with a checkpoint that no family takes, or nothing.
std::string_view advice_for_name(std::string_view name);

}  // namespace weightport
