// How quantisers store a weight as several tensors, and what their configurations say of it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <weightport/tensor.hpp>

#include "base/json.hpp"

namespace weightport {

// A tensor by which others must be scaled to give the model's values, or null.
const TensorInfo* find_quantisation_scale(std::span<const TensorInfo> tensors);

enum class Dequantise { fp8, all };

// Whether a weight of this dtype may be one to dequantise.
bool may_be_quantised(DType dtype, Dequantise what);

// A plan (docs/plans.md) that gives quantised weights as F32 and all other tensors as they are; null if there
// are none. `tensors` are sorted by name. Refuses a scheme that it does not know, and FP8 without a scale
// beside FP8 with one, unless the file `is_mixed`.
Json dequantising_plan(std::span<const TensorInfo> tensors, const Json& config, Dequantise what,
                       bool is_mixed);

// Whether a configuration names a quantisation, and some tensors could be its codes.
bool is_quantised_by(const Json& config, std::span<const TensorInfo> tensors);
void forget_quantisation(Json& config);

// An entry of GGUF's metadata that names the tensors' types.
inline constexpr std::string_view types_key = "general.file_type";

}  // namespace weightport
