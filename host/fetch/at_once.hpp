#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "refresh.hpp"

namespace weightport::fetch {

// Runs a transfer for each of `sizes`, several at once, and reports their sum. The first failure stops the
// others, whose parts stay to be resumed, and is thrown.
void transfer_at_once(const std::vector<std::uint64_t>& sizes,
                      const std::function<void(std::size_t index, const OnProgress&)>& transfer,
                      const OnProgress& on_progress);

}  // namespace weightport::fetch
