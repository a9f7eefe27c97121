#include "hub_listing.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cache.hpp"
#include "hub_files.hpp"
#include "replies.hpp"
#include "settings.hpp"

namespace weightport::fetch {
namespace {

namespace fs = std::filesystem;

constexpr const char* reply_name = "reply";

class Lister {
 public:
  Lister(const fs::path& cache, const Repository& repository, const std::function<void()>& on_tick)
      : cache_(cache), repository_(repository), on_tick_(on_tick) {}

  Listing online(const std::string& revision) const {
    std::string commit = revision;
    if (!is_commit(revision)) commit = commit_in(get_text(repository_.revision_url(revision), on_tick_).body);
    std::optional<Listing> listing = kept_listing(commit);
    if (!listing) {
      listing = Listing{commit, about("listing the commit " + commit, [&] { return listed_files(commit); })};
      keep(repository_.listing_url(commit), listing_text(*listing));
    }
    if (!is_commit(revision)) keep(repository_.revision_url(revision), commit);
    return std::move(*listing);
  }

  // Of the commits that we and huggingface_hub have seen for the revision, the later one that has files here.
  std::optional<Listing> offline(const std::string& revision) const {
    std::optional<Listing> best;
    for (const std::string& commit : known_commits(revision)) {
      std::optional<Listing> ours = kept_listing(commit);
      if (ours && has_large_file(*ours)) return ours;
      if (Listing theirs{commit, files_of_snapshot(commit)}; !theirs.files.empty()) return theirs;
      if (!best) best = std::move(ours);
    }
    return best;
  }

 private:
  void keep(const Url& url, const std::string& text) const {
    const CacheFolder folder(cache_, url, on_tick_);
    std::vector<CachedFile> files;
    CachedFile& file = files.emplace_back(folder, reply_name);
    file.start({});
    file.append(text);
    file.stage({});
    folder.publish(files);
  }

  std::optional<Listing> kept_listing(const std::string& commit) const {
    const std::optional<fs::path> path = find_kept(cache_, repository_.listing_url(commit), reply_name);
    if (!path) return std::nullopt;
    Listing listing{commit, {}};
    const auto kept = nlohmann::json::parse(std::ifstream(*path));
    for (const auto& file : kept.at("files"))
      listing.files[file.at("path")] = {file.at("size"), file.at("hash")};
    return listing;
  }

  HubFiles listed_files(const std::string& commit) const {
    constexpr int most_pages = 5000;
    HubFiles files;
    Url url = repository_.listing_url(commit);
    for (int page = 0; page < most_pages; ++page) {
      const Reply reply = get_text(url, on_tick_);
      add_files_in(reply.body, files);
      const std::string link = next_page_in(reply.response.header("link"));
      if (link.empty()) return files;
      const Url next = reply.response.url.following(link);
      if (next.text() == url.text()) break;
      if (url.is_secure() && !next.is_secure())
        throw std::runtime_error("its list of files leads from https to " + next.shown());
      url = next;
    }
    throw std::runtime_error("its list of files does not end");
  }

  std::vector<std::string> known_commits(const std::string& revision) const {
    if (is_commit(revision)) return {revision};
    std::vector<fs::path> notes{repository_.library_folder() / "refs" / revision};
    if (auto ours = find_kept(cache_, repository_.revision_url(revision), reply_name)) notes.push_back(*ours);
    std::error_code absent;
    std::ranges::sort(notes, std::greater(),
                      [&](const fs::path& note) { return fs::last_write_time(note, absent); });
    std::vector<std::string> commits;
    for (const fs::path& note : notes) {
      if (std::string commit; std::ifstream(note) >> commit && is_commit(commit)) commits.push_back(commit);
    }
    return commits;
  }

  bool has_large_file(const Listing& listing) const {
    return std::ranges::any_of(listing.files, [&](const auto& file) {
      return file.second.is_in_large_storage() && find_blob(cache_, repository_, file.second);
    });
  }

  HubFiles files_of_snapshot(const std::string& commit) const {
    const fs::path snapshot = repository_.library_folder() / "snapshots" / commit;
    HubFiles files;
    std::error_code absent;
    for (const auto& entry : fs::recursive_directory_iterator(snapshot, absent)) {
      if (entry.is_regular_file(absent))
        files[entry.path().lexically_relative(snapshot)] = {entry.file_size(), ""};
    }
    return files;
  }

  const fs::path& cache_;
  const Repository& repository_;
  const std::function<void()>& on_tick_;
};

}  // namespace

Listing list_repository(const fs::path& cache, const Repository& repository, const std::string& revision,
                        const std::function<void()>& on_tick) {
  const Lister lister(cache, repository, on_tick);
  if (const std::string variable = offline_variable(hub_url("")); !variable.empty()) {
    if (std::optional<Listing> listing = lister.offline(revision)) return std::move(*listing);
    throw no_copy(variable);
  }
  try {
    return lister.online(revision);
  } catch (const std::exception& error) {
    if (!lister.offline(revision)) throw;
    throw std::runtime_error(std::string(error.what()) +
                             ". To work from what is in the cache, which may be out of date, set "
                             "HF_HUB_OFFLINE=1");
  }
}

std::string listing_text(const Listing& listing) {
  nlohmann::json files = nlohmann::json::array();
  for (const auto& [path, file] : listing.files)
    files.push_back({{"path", path}, {"size", file.size}, {"hash", file.hash}});
  return nlohmann::json{{"commit", listing.commit}, {"files", std::move(files)}}.dump(
      -1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace weightport::fetch
