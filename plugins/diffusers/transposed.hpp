// Transposed convolutions under a template. Their weights look like plain ones', so the user names them.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "diffusers/names.hpp"

namespace diffusers {

inline bool is_convolution(const std::string& name, const Tensor& tensor) {
  return tensor.rank() > 2 && ('.' + name).ends_with(".weight");
}

// The weights that `--set transposed=PATTERN[,PATTERN]` names, by their own names or their modules'.
inline std::set<std::string> transposed_weights(const Tensors& tensors, const std::string& patterns) {
  std::set<std::string> found;
  if (patterns == "none") return found;
  std::istringstream list(patterns + ',');
  for (std::string pattern; std::getline(list, pattern, ',');) {
    bool matches = false;
    for (const auto& [name, tensor] : tensors) {
      if (!is_convolution(name, tensor)) continue;
      const std::string module = name.substr(0, name.rfind('.'));
      if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0 && fnmatch(pattern.c_str(), module.c_str(), 0) != 0)
        continue;
      found.insert(name);
      matches = true;
    }
    if (!matches) refuse("--set transposed: ", quote(pattern), " matches no convolution's weight");
  }
  return found;
}

// From (in, out, spatial...) to (spatial..., in, out).
inline Shape transposed_kernel_axes(size_t rank) {
  Shape axes = kernel_axes(rank);
  std::swap(axes[rank - 2], axes[rank - 1]);
  return axes;
}

// Flax's ConvTranspose, unless told transpose_kernel=True, slides its kernel the other way than PyTorch's.
inline Tensor transposed_kernel(const Tensor& weight) {
  // The plan has a slice for each position.
  constexpr int64_t most_positions = 65'536;
  Tensor flipped = weight;
  int64_t positions = 1;
  for (size_t axis = 2; axis < weight.rank() && weight.size(axis) > 0; ++axis) {
    if (weight.size(axis) > most_positions / positions)
      refuse(quote(weight.name()), " has shape ", weight.shape(), ": a transposed kernel may have ",
             most_positions, " positions");
    positions *= weight.size(axis);
    std::vector<Tensor> slices = split(flipped, static_cast<size_t>(weight.size(axis)), axis);
    std::ranges::reverse(slices);
    flipped = concat(slices, axis);
  }
  return permute(flipped, transposed_kernel_axes(weight.rank()));
}

}  // namespace diffusers
