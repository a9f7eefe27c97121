#pragma once

#include <filesystem>
#include <functional>
#include <map>

#include "refresh.hpp"
#include "url.hpp"

namespace weightport::fetch {

struct Listener {
  OnProgress on_progress;
  // Throws unless a file that has just arrived holds sound weights.
  std::function<void(const std::filesystem::path&)> check_weights;
};

struct ModelFile {
  std::uint64_t size = 0;
  std::filesystem::path copy;  // empty if it was left on the server
};

struct FetchedModel {
  std::string first;  // the name of the file to open
  std::filesystem::path folder;
  // Empty unless some were left on the server. The folder is then as it was.
  std::map<std::string, ModelFile> files;
};

enum class Extent : char { whole, headers };

// Brings a weights file, an index and its shards, or GGUF's splits, and the configuration beside it, all from
// one commit. The copy in the cache is replaced by all of them or stays as it was. For the headers,
// safetensors and GGUF files stay on a server that gives ranges.
FetchedModel download_model(const std::filesystem::path& cache, const Url& url, Extent extent,
                            const Listener& listener);

// Of one of those files.
Url url_of_file(const Url& model, const std::string& name);

}  // namespace weightport::fetch
