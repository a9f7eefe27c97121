#pragma once

#include <cstdint>
#include <functional>

#include "cache.hpp"
#include "url.hpp"

namespace weightport::fetch {

using OnProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

// Makes `file` the server's current version: revalidates, resumes or downloads it. Returns false where the
// server gave no way to tell that all of it came; such a copy serves this run alone.
bool refresh(CachedFile& file, const Url& url, const OnProgress& on_progress);

}  // namespace weightport::fetch
