#pragma once

#include <filesystem>
#include <functional>

#include "refresh.hpp"
#include "url.hpp"

namespace weightport::fetch {

struct Listener {
  OnProgress on_progress;
  // Throws unless a file that has just arrived holds sound weights.
  std::function<void(const std::filesystem::path&)> check_weights;
};

// Brings a weights file, or an index and its shards, and the configuration beside it, all from one commit.
// The copy in the cache is replaced by all of them or stays as it was. Returns the file's path there.
std::filesystem::path download_model(const std::filesystem::path& cache, const Url& url,
                                     const Listener& listener);

}  // namespace weightport::fetch
