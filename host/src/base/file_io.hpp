// The loops around pread and pwrite. Each returns 0 or an errno, since only its caller knows what to advise.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/descriptor.hpp"

namespace weightport {

// What read_fully returns where the file ends too soon.
inline constexpr int file_ended = ENODATA;

[[nodiscard]] int read_fully(const Descriptor& file, std::uint64_t offset, std::span<std::byte> out);
[[nodiscard]] int write_fully(const Descriptor& file, std::uint64_t offset, std::span<const std::byte> bytes);

}  // namespace weightport
