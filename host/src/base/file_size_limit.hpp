#pragma once

#include <sys/resource.h>

#include <cstdint>

namespace weightport {

// Ask before writing: going past the limit raises SIGXFSZ, which kills a program that does not expect it.
inline bool exceeds_file_size_limit(std::uint64_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur;
}

}  // namespace weightport
