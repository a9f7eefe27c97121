#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>

#include "cache.hpp"
#include "url.hpp"

namespace weightport::fetch {

using OnProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

// The server does not give this file.
struct Unavailable : std::runtime_error {
  Unavailable(const std::string& message, bool says_so) : std::runtime_error(message), is_absent(says_so) {}
  bool is_absent;  // as opposed to denied, or answered with something else
};

struct Wanted {
  Url url;
  std::string commit;  // the one that it must be from, if any
  // Given each piece as it arrives, with its offset, and then the whole. Either may throw to reject it.
  std::function<void(std::uint64_t, std::string_view)> check_piece = [](std::uint64_t, std::string_view) {};
  std::function<void(const std::filesystem::path&)> check_whole = [](const std::filesystem::path&) {};
};

// Makes the file's whole version the server's current one: revalidates, resumes or downloads it, and tries
// again for as long as tries make progress. Returns the commit that it is from, if the server says.
std::string refresh(CachedFile& file, const Wanted& wanted, const OnProgress& on_progress);

}  // namespace weightport::fetch
