#pragma once

#include <functional>
#include <span>

#include "engine/expression.hpp"
#include "engine/workers.hpp"

namespace weightport {

// Takes whole elements of the row-major bytes of value number `index`, which start at `offset`.
using Sink = std::function<void(std::size_t index, std::uint64_t offset, std::span<const std::byte> bytes)>;

// Hands each byte of the values to `sink` exactly once, in any order and on the workers' threads, in memory
// that does not grow with them. `on_cast_nan` is told of each in which a cast meets NaN, perhaps many times.
void stream_values(std::span<const Expression> values, Workers& workers, const Sink& sink,
                   const std::function<void(std::size_t index)>& on_cast_nan = {});

// Has each storage that the values were read from check its bytes.
void check_sources(std::span<const Expression> values, Workers& workers);

// For Workers: every core where computing the values sets the time, and otherwise 0.
unsigned threads_for(std::span<const Expression> values);

std::uint64_t total_bytes(std::span<const Expression> values);

}  // namespace weightport
