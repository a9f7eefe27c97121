// What `inspect --stats` and `inspect --show` print.
#pragma once

#include "report.hpp"

namespace weightport::cli {

// Whether the model fits F16, and where it is not finite.
void print_range(const Json& report);

// A row for each tensor.
void print_statistics(const Json& tensors);

// The tensors that have `values`.
void print_values(const Json& tensors);

}  // namespace weightport::cli
