#pragma once

#include <filesystem>
#include <weightport/host.hpp>

#include "text.hpp"

namespace weightport::cli {

// Writes a conversion into `folder` as a user would, with the configuration or wrapper that the way back
// may need, and opens the result.
Checkpoint write_and_open(const Conversion& conversion, const std::filesystem::path& folder,
                          const Monitor& monitor);

// The tensors of `reference` that `returned` lacks or has changed. `reference` and `there` read the same
// input, and `back` made `returned`. What a plan says it drops, fills in or computes need not return.
Lines lost_tensors(const Conversion& reference, const Conversion& there, const Conversion& back,
                   const Checkpoint& returned, const Monitor& monitor);

}  // namespace weightport::cli
