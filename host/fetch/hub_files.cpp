#include "hub_files.hpp"

#include "hashes.hpp"
#include "replies.hpp"
#include "settings.hpp"

namespace weightport::fetch {
namespace {

namespace fs = std::filesystem;

constexpr const char* blob_name = "blob";

fs::path in_snapshot(const Repository& repository, const HubRequest& request) {
  return repository.library_folder() / "snapshots" / request.commit / request.path;
}

// Where there are no links, huggingface_hub keeps a file in the snapshot itself.
std::optional<fs::path> find_librarys_copy(const Repository& repository, const HubRequest& request) {
  for (const fs::path& path :
       {repository.library_folder() / "blobs" / request.file.hash, in_snapshot(repository, request)}) {
    if (std::error_code absent; fs::file_size(path, absent) == request.file.size) return fs::canonical(path);
  }
  return std::nullopt;
}

Url url_unless_offline(const Repository& repository, const HubRequest& request) {
  Url url = repository.file_url(request.commit, request.path);
  if (const std::string variable = offline_variable(url); !variable.empty()) throw no_copy(variable);
  return url;
}

std::string excerpt_of(const Repository& repository, const HubRequest& request,
                       const std::function<void()>& on_tick) {
  if (const std::optional<fs::path> path = find_librarys_copy(repository, request)) {
    std::string bytes(request.count, '\0');
    std::ifstream file(*path, std::ios::binary);
    if (file.seekg(static_cast<std::streamoff>(request.offset))
            .read(bytes.data(), static_cast<std::streamsize>(bytes.size())))
      return bytes;
  }
  return get_range(url_unless_offline(repository, request),
                   {request.offset, request.count, request.file.size}, on_tick);
}

void download_blob(CachedFile& blob, const Repository& repository, const HubRequest& request,
                   const OnProgress& on_progress) {
  const HubFile& file = request.file;
  // People edit the files in that cache, so its copy is checked as a download is.
  if (const std::optional<fs::path> path = find_librarys_copy(repository, request);
      path && hash_of_file(*path, file.hash.size(), [&] { on_progress(0, 0); }) == file.hash) {
    return blob.borrow(*path, {.hash = file.hash});
  }
  const auto check_size = [&](std::uint64_t offset, std::string_view piece) {
    if (offset + piece.size() > file.size)
      throw std::runtime_error("it arrived damaged: it is longer than the hub lists it");
  };
  refresh(blob,
          {.url = url_unless_offline(repository, request), .hash = file.hash, .check_piece = check_size},
          on_progress);
}

}  // namespace

std::optional<fs::path> find_blob(const fs::path& cache, const Repository& repository, const HubFile& file) {
  return find_kept(cache, repository.blob_url(file.hash), blob_name);
}

Delivery get_from_hub(const fs::path& cache, const Repository& repository, const HubRequest& request,
                      const OnProgress& on_progress) {
  const auto on_tick = [&] { on_progress(0, 0); };
  if (request.file.hash.empty()) return {.whole = fs::absolute(in_snapshot(repository, request))};
  if (std::optional<fs::path> kept = find_blob(cache, repository, request.file)) return {.whole = *kept};
  if (request.is_optional && !offline_variable(hub_url("")).empty()) return {};
  if (request.count > 0) {
    if (std::string bytes = excerpt_of(repository, request, on_tick); !bytes.empty())
      return {.bytes = std::move(bytes)};
  }
  const CacheFolder folder(cache, repository.blob_url(request.file.hash), on_tick);
  std::vector<CachedFile> files;
  CachedFile& blob = files.emplace_back(folder, blob_name);
  if (!blob.whole_version()) download_blob(blob, repository, request, on_progress);
  folder.publish(files);
  return {.whole = blob.kept_path()};
}

}  // namespace weightport::fetch
