#include "base/file_io.hpp"

#include <algorithm>

namespace weightport {

int read_fully(const Descriptor& file, std::uint64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = pread(file.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count == 0 ? file_ended : errno;
    out = out.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
  return 0;
}

int write_fully(const Descriptor& file, std::uint64_t offset, std::span<const std::byte> bytes) {
  // The kernel caches a longer write in huge pages, which a virtual machine often has to get from its host.
  constexpr std::size_t longest_write = 1 << 20;
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(file.get(), bytes.data(), std::min(bytes.size(), longest_write), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count == 0 ? ENOSPC : errno;
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
  return 0;
}

}  // namespace weightport
