// What the hub's API answers. Each throws std::runtime_error at a reply that cannot be trusted.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace weightport::fetch {

struct HubFile {
  std::uint64_t size = 0;
  // A SHA-256 for a file in large-file storage, and otherwise git's SHA-1 of the blob.
  std::string hash;

  bool is_in_large_storage() const { return hash.size() == 64; }
  bool operator==(const HubFile&) const = default;
};

// By path. Each path is relative, stays inside the repository, and is not also a folder's.
using HubFiles = std::map<std::string, HubFile>;

bool is_commit(std::string_view text);

// From /api/models/ID/revision/REVISION.
std::string commit_in(const std::string& reply);
// From one page of /api/models/ID/tree/COMMIT.
void add_files_in(const std::string& page, HubFiles& files);
// From a page's Link header. Empty for the last page.
std::string next_page_in(std::string_view links);

}  // namespace weightport::fetch
