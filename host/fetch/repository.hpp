#pragma once

#include <filesystem>
#include <string>

#include "url.hpp"

namespace weightport::fetch {

// A repository on the hub, and where the hub and huggingface_hub each keep it.
struct Repository {
  std::string kind;  // "models", "datasets" or "spaces"
  std::string id;    // OWNER/NAME

  Url revision_url(const std::string& revision) const;
  Url listing_url(const std::string& commit) const;
  Url file_url(const std::string& commit, const std::string& path) const;
  // Never asked for: it names the bytes in our cache, whichever commits hold them.
  Url blob_url(const std::string& hash) const;

  // In huggingface_hub's cache, which we only read.
  std::filesystem::path library_folder() const;
};

}  // namespace weightport::fetch
