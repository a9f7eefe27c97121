// What each kind of adapter adds to a weight: LoRA, Tucker, LoHa, LoKr, a difference, and DoRA over any.
#pragma once

#include <optional>

#include "lora/strength.hpp"

namespace lora {

struct Weight {
  Tensor tensor;
  bool is_transposed = false;  // it is [in, out]
};

// In the weight's shape, times `scale`. Nothing if only the bias changes. Refuses what does not fit.
std::optional<Tensor> weight_delta(const Update& update, const Weight& weight, Strengths& strengths,
                                   double scale);

// The same for a bias of this length.
std::optional<Tensor> bias_delta(const Update& update, int64_t outputs, Strengths& strengths, double scale);

// The same elements in a shape that differs by axes of length 1 at most. Refuses any other.
Tensor fitted(const Tensor& tensor, const Shape& shape);

}  // namespace lora
