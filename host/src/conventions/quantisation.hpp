// How quantisers store a weight as several tensors, and what their configurations say of it.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "tensor/spec.hpp"

namespace weightport {

// A tensor by which others must be scaled to give the model's values, or null.
const TensorSpec* find_quantisation_scale(std::span<const TensorSpec> tensors);

enum class Dequantise { fp8, all };

// Whether a weight of this dtype may be one to dequantise.
bool may_be_quantised(DType dtype, Dequantise what);

// One tensor of the plain model, and how the input holds it.
struct StoredWeight {
  enum class Form : std::uint8_t {
    plain,
    packed,
    scaled,  // codes and scales
    mxfp4,   // codes and scales of experts, whose last two axes are the other way round
    affine,  // codes, scales and biases
  };

  SharedName name;
  Form form = Form::plain;
  std::array<const TensorSpec*, 3> parts{};
  SharedShape tile;             // if scaled: what one scale is for,
  SharedShape scales;           // and how many there are along each axis
  const Json* sizes = nullptr;  // if affine: an object of the configuration with "bits" and "group_size"
};

struct PlainModel {
  std::vector<StoredWeight> weights;                                    // sorted by name
  std::vector<std::pair<const TensorSpec*, std::string_view>> dropped;  // with the reason
};

// Nothing if no weight is quantised. It points into both arguments, and `tensors` are sorted by name. Refuses
// a scheme that it does not know, and FP8 without a scale beside FP8 with one, unless the file `is_mixed`.
std::optional<PlainModel> plain_model_of(std::span<const TensorSpec> tensors, const Json& config,
                                         Dequantise what, bool is_mixed);

// Whether a configuration names a quantisation, and some tensors could be its codes.
bool is_quantised_by(const Json& config, std::span<const TensorSpec> tensors);
void forget_quantisation(Json& config);

// An entry of GGUF's metadata that names the tensors' types.
inline constexpr std::string_view types_key = "general.file_type";

}  // namespace weightport
