// An adapter's matrices as the output's modules have them: scaled, split or fused, and with halves exchanged.
#pragma once

#include <compare>
#include <map>
#include <string>

#include "lora/adapter.hpp"

namespace lora {

// "unet", and "mid_block.attentions.0.proj_in".
struct Module {
  std::string component;
  std::string path;

  std::strong_ordering operator<=>(const Module&) const = default;
};

using Pairs = std::map<Module, Pair>;

// Multiplies the scale into the up matrix of each module of a transformer's adapter, and of any other that
// has an `alpha`.
void fold_scales(const Input& input, Adapter& adapter, Plan& plan);

Pairs with_diffusers_paths(const Adapter& adapter);

// Only a transformer's modules have a single file's paths. Their scales must be 1.
Pairs with_single_file_paths(const Adapter& adapter);

}  // namespace lora
