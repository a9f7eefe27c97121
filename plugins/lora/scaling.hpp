// Multiplies kohya's alpha / rank into a matrix.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "lora/adapter.hpp"

namespace lora {

inline double scale_of(const Input& input, const Update& update) {
  const double alpha = update.alpha ? input.read(*update.alpha).at(0) : 0;
  if (update.alpha && !std::isfinite(alpha)) refuse(quote(update.alpha->name()), " is not a finite number");
  return alpha == 0 ? 1 : alpha / static_cast<double>(update.rank());
}

// The root mean square of a matrix's first column, or of as much of it as is quickly read.
inline double typical_size(const Input& input, const Tensor& up) {
  constexpr int64_t enough = 256;
  const std::vector<double> values =
      input.read(slice(slice(up, 1, 0, 1), 0, 0, std::min(up.size(0), enough)));
  double squares = 0;
  for (const double value : values) squares += value * value;
  return values.empty() ? 0 : std::sqrt(squares / static_cast<double>(values.size()));
}

// Whether the scaled values would lose more than a rounding in their own dtype. Below 2^-14, F16 has the
// fewer digits the smaller a number is, and trained values are near 2^-10.
inline bool needs_widening(const Input& input, const Tensor& up, double scale) {
  if (up.dtype().starts_with("F8")) return scale != 1;
  return up.dtype() == "F16" && std::abs(scale) < 0x1p-4 &&
         typical_size(input, up) * std::abs(scale) < 0x1p-14;
}

inline Tensor scaled(const Tensor& up, double scale, const std::string& dtype) {
  if (scale == 1) return up;
  const Json arguments{{"by", scale}, {"name", up.name()}, {"is_half", dtype == "F16"}};
  return cast(custom("scale", {cast(up, "F32")}, "F32", up.shape(), arguments), dtype);
}

inline void run_scale_step(const Step& step) {
  const Json& by = member(step.arguments(), "by");
  const auto in = step.input<float>(0);
  const auto out = step.output<float>();
  if (!by.is_number() || in.size() != out.size())
    refuse("'scale' needs a number 'by', and keeps its input's size");
  const auto scale = by.get<float>();
  const bool is_half = member(step.arguments(), "is_half") == true;
  constexpr float rounds_to_half_infinity = 65520;
  const float too_large = is_half ? rounds_to_half_infinity : std::numeric_limits<float>::infinity();
  for (size_t i = 0; i < in.size(); ++i) {
    out[i] = in[i] * scale;
    if (!std::isfinite(in[i]) || std::abs(out[i]) < too_large) continue;
    refuse(member(step.arguments(), "name").dump(), " has ", in[i], ", which times alpha / rank = ", scale,
           " is too large for its type",
           is_half ? ". Widen the file first, with --target kohya --dtype f32" : "");
  }
}

}  // namespace lora
