#include "formats/file_source.hpp"

#include <algorithm>

#include "formats/faults.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

fs::path usable(const fs::path& folder) { return folder.empty() ? "." : folder; }

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

struct FolderEntry {
  std::string name;
  bool is_folder = false;
};

std::vector<FolderEntry> entries_in(const fs::path& folder) {
  std::vector<FolderEntry> entries;
  std::error_code error;
  for (fs::directory_iterator entry(usable(folder), error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    std::error_code fault;
    const bool is_folder = entry->is_directory(fault);
    if (name != ".git" && name != ".cache" && fault != std::errc::too_many_symbolic_link_levels) {
      entries.push_back({std::move(name), is_folder});
    }
  }
  if (error) fail_io(usable(folder).native(), "list", error.value());
  return entries;
}

std::vector<std::string> names_in(const fs::path& folder, bool want_folders) {
  std::vector<std::string> names;
  for (FolderEntry& entry : entries_in(folder)) {
    if (entry.is_folder == want_folders) names.push_back(std::move(entry.name));
  }
  std::ranges::sort(names);
  return names;
}

// The folder itself and, if it lies in a hub cache's snapshot, where the cache keeps that snapshot's bytes:
// with the model, or in a store that all models share.
std::vector<fs::path> folders_inside(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> inside{fs::canonical(folder, error)};
  if (error) fail_io(folder.native(), "open", error.value());
  for (fs::path above = inside.front().parent_path(); above.has_filename(); above = above.parent_path()) {
    if (above.filename() != "snapshots") continue;
    inside.push_back(above.parent_path() / "blobs");
    const fs::path store = above.parent_path().parent_path() / "blobs";
    if (fs::exists(store / ".huggingface-shared-blobs", error)) inside.push_back(store);
    break;
  }
  return inside;
}

// The cache holds a snapshot for each revision that was downloaded.
fs::path snapshot_in(const fs::path& folder) {
  const std::vector<std::string> revisions = names_in(folder / "snapshots", true);
  if (revisions.size() == 1) return folder / "snapshots" / revisions.front();
  if (std::error_code ignored; fs::exists(folder / "refs/main", ignored)) {
    std::string main = read_text(folder / "refs/main", 1000);
    main.erase(main.find_last_not_of(" \r\n") + 1);
    if (std::ranges::binary_search(revisions, main)) return folder / "snapshots" / main;
  }
  fail(Failure::ambiguous,
       "it has {} snapshots, and none is that of the main branch. Give one under snapshots/{}{}",
       revisions.size(), revisions.empty() ? "" : ": ", quote_some(revisions));
}

}  // namespace

struct FileSource::Shared {
  fs::path outermost;
  std::shared_ptr<DescriptorPool> pool = std::make_shared<DescriptorPool>();
  std::mutex mutex;
  std::vector<fs::path> inside;  // found when first needed, as most inputs never ask
};

class FileSource::Walk {
 public:
  explicit Walk(const FileSource& source) : source_(&source) {}

  std::vector<std::string> run() {
    enter("");
    std::ranges::sort(files_);
    return std::move(files_);
  }

 private:
  void enter(const std::string& prefix) {
    const fs::path folder = usable(source_->path_of(prefix));
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (error) fail_io(folder.native(), "list", error.value());
    if (std::ranges::any_of(entered_, [&](const fs::path& outer) { return lies_in(outer, real); })) return;
    entered_.push_back(real);
    for (const FolderEntry& entry : entries_in(folder)) {
      // Links can name the same folders ever more often without forming a loop.
      if (++seen_ > most_files_in_folder) {
        fail(Failure::limit, "{} passes the limit of {} files and folders",
             escape(usable(source_->path()).native()), most_files_in_folder);
      }
      if (const std::string name = prefix + entry.name; entry.is_folder && !source_->leads_outside(name)) {
        enter(name + '/');
      } else {
        files_.push_back(name);
      }
    }
    entered_.pop_back();
  }

  const FileSource* source_;
  std::vector<fs::path> entered_;
  std::vector<std::string> files_;
  std::size_t seen_ = 0;
};

FileSource::FileSource(const fs::path& folder) : folder_(folder), shared_(std::make_shared<Shared>()) {
  shared_->outermost = usable(folder);
}

std::vector<std::string> FileSource::files() const { return names_in(folder_, false); }
std::vector<std::string> FileSource::folders() const { return names_in(folder_, true); }
std::vector<std::string> FileSource::files_below() const { return Walk(*this).run(); }

// What cannot be told counts as there, so that opening it reports why.
bool FileSource::has(std::string_view name) const {
  std::error_code error;
  return fs::exists(path_of(name), error) || error;
}

FilePtr FileSource::open(std::string_view name) const {
  return std::make_shared<const InputFile>(path_of(name), shared_->pool);
}

bool FileSource::leads_outside(std::string_view name) const {
  std::error_code absent;
  const fs::path real = fs::canonical(usable(path_of(name)), absent);
  if (absent) return false;
  const std::scoped_lock lock(shared_->mutex);
  if (shared_->inside.empty()) shared_->inside = folders_inside(shared_->outermost);
  return std::ranges::none_of(shared_->inside, [&](const fs::path& folder) { return lies_in(real, folder); });
}

FileSourcePtr FileSource::subfolder(std::string_view name) const {
  auto inner = std::make_shared<FileSource>(*this);
  inner->folder_ /= name;
  return inner;
}

FileSourcePtr open_folder(const fs::path& folder) {
  std::error_code ignored;
  const bool is_cache =
      fs::is_directory(folder / "snapshots", ignored) &&
      (fs::is_directory(folder / "blobs", ignored) || fs::is_directory(folder / "refs", ignored));
  return std::make_shared<const FileSource>(
      is_cache ? in_file(folder.native(), [&] { return snapshot_in(folder); }) : folder);
}

// The name alone is judged: in a hub's cache, every file is a link that leads out of its folder.
bool stays_inside(std::string_view name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string_view::npos && !path.is_absolute() &&
         std::ranges::count(path, fs::path("..")) == 0;
}

}  // namespace weightport
