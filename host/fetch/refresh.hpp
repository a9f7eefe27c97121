#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "cache.hpp"
#include "refusals.hpp"
#include "url.hpp"

namespace weightport::fetch {

using OnProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

struct Wanted {
  Url url;
  std::string commit;         // the one that it must be from, if any
  std::string hash;           // the one that it must have, if that is known beforehand
  bool size_will_do = false;  // where the server gives ranges, so that the header can be read alone
  // Given each piece as it arrives, with its offset, and then the whole. Either may throw to reject it.
  std::function<void(std::uint64_t, std::string_view)> check_piece = [](std::uint64_t, std::string_view) {};
  std::function<void(const std::filesystem::path&)> check_whole = [](const std::filesystem::path&) {};
};

struct Refreshed {
  std::string commit;                            // that it is from, if the server says
  std::optional<std::uint64_t> size_left_there;  // if its size did, and nothing was downloaded
};

// Makes the file's whole version the server's current one: revalidates, resumes or downloads it, and tries
// again for as long as tries make progress.
Refreshed refresh(CachedFile& file, const Wanted& wanted, const OnProgress& on_progress);

}  // namespace weightport::fetch
