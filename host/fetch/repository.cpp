#include "repository.hpp"

#include <boost/algorithm/string/replace.hpp>

#include "settings.hpp"

namespace weightport::fetch {
namespace {

std::string page_of(const Repository& repository) {
  return (repository.kind == "models" ? "" : "/" + repository.kind) + "/" + repository.id;
}

}  // namespace

Url Repository::revision_url(const std::string& revision) const {
  return hub_url("/api/" + kind + "/" + id + "/revision/" + percent_encoded(revision));
}

Url Repository::listing_url(const std::string& commit) const {
  return hub_url("/api/" + kind + "/" + id + "/tree/" + commit + "?recursive=true&expand=false");
}

Url Repository::file_url(const std::string& commit, const std::string& path) const {
  return hub_url(page_of(*this) + "/resolve/" + commit + "/" +
                 boost::replace_all_copy(percent_encoded(path), "%2F", "/"));
}

Url Repository::blob_url(const std::string& hash) const { return hub_url(page_of(*this) + "/blobs/" + hash); }

std::filesystem::path Repository::library_folder() const {
  return library_cache() / (kind + "--" + boost::replace_all_copy(id, "/", "--"));
}

}  // namespace weightport::fetch
