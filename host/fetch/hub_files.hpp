#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "hub_replies.hpp"
#include "refresh.hpp"
#include "repository.hpp"

namespace weightport::fetch {

// A file that a listing has named, or `count` bytes of it.
struct HubRequest {
  std::string commit;
  std::string path;
  HubFile file;
  std::uint64_t offset = 0;
  std::uint64_t count = 0;   // 0 for the whole
  bool is_optional = false;  // offline, it is left out
};

// Either the whole file, checked against its hash, or else the bytes that were asked for.
struct Delivery {
  std::filesystem::path whole;
  std::string bytes;
};

// From our cache, from huggingface_hub's, or else from the hub.
Delivery get_from_hub(const std::filesystem::path& cache, const Repository& repository,
                      const HubRequest& request, const OnProgress& on_progress);

// The checked copy in our cache.
std::optional<std::filesystem::path> find_blob(const std::filesystem::path& cache,
                                               const Repository& repository, const HubFile& file);

}  // namespace weightport::fetch
