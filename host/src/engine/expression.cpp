#include "engine/expression.hpp"

namespace weightport {

Mosaic lower(const Expression& expression) {
  if (element_count(expression.shape) == 0) {
    return {stored_dtype(expression.dtype), stored_shape(expression.dtype, expression.shape)};
  }
  return expression.source != nullptr ? mosaic_of(*expression.source)
                                      : expression.operation->lower(expression);
}

Mosaic lower_in_shape(const Expression& expression) {
  return reshaped(lower(expression), stored_shape(expression.dtype, expression.shape));
}

}  // namespace weightport
