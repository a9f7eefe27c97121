#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "hub_replies.hpp"
#include "repository.hpp"

namespace weightport::fetch {

struct Listing {
  std::string commit;
  // Offline, they may be those of a snapshot in huggingface_hub's cache, and then have no hashes.
  HubFiles files;
};

// The commit that a revision stands for now, and its files. A commit is listed once, since it never changes.
Listing list_repository(const std::filesystem::path& cache, const Repository& repository,
                        const std::string& revision, const std::function<void()>& on_tick);

// As the host reads it, and as the cache keeps it.
std::string listing_text(const Listing& listing);

}  // namespace weightport::fetch
