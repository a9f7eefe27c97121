// Follows single elements back through an expression, which is how the kit does without values.
#pragma once

#include <optional>
#include <string>
#include <vector>
#include <weightport/sdk/tensor.hpp>

namespace weightport::sdk {
namespace kit {

// An element of a sample's tensor, or a constant.
struct Origin {
  std::string name{};
  Shape index{};
  std::optional<double> constant{};

  bool operator==(const Origin&) const = default;
};

}  // namespace kit

namespace detail {

Shape index_at(int64_t position, const Shape& shape);

}  // namespace detail

namespace kit {

// Where one element comes from. Nothing if it is computed, by a cast, a resize or a custom step.
std::optional<Origin> origin_of(const Tensor& tensor, const Shape& index);

// Whether two tensors would hold the same bytes. Above 4,096 elements, that many are compared.
bool same_elements(const Tensor& a, const Tensor& b);

}  // namespace kit
}  // namespace weightport::sdk
