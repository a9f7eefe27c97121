#pragma once

#include "tensor/tensor.hpp"

namespace weightport {

// Whether two views have the same dtype, shape and bits. For the rare comparison that opening a checkpoint
// needs: it runs on one thread.
bool have_same_values(const Tensor& a, const Tensor& b);

}  // namespace weightport
