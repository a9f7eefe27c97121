#include "engine/expression.hpp"

namespace weightport {

Mosaic lower(const Expression& expression) {
  if (element_count(expression.shape) == 0) return {expression.dtype, expression.shape};
  return expression.source != nullptr ? mosaic_of(*expression.source)
                                      : expression.operation->lower(expression);
}

}  // namespace weightport
