#include "remote/remote_files.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "formats/bytes/cursor.hpp"
#include "formats/file_names.hpp"
#include "remote/watch.hpp"

namespace weightport {
namespace {

// It holds most safetensors headers.
constexpr std::uint64_t first_range = 128 << 10;
// GGUF's reader steps over a list of numbers before it reads it.
constexpr std::uint64_t longest_step = 2 << 20;
constexpr std::uint64_t longest_head = 100 << 20;
constexpr std::uint64_t longest_sample = 64 << 10;
constexpr std::size_t most_samples = 8;

// Other formats spread their index over the file.
bool has_index_at_start(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.ends_with(".safetensors") || lower.ends_with(".gguf");
}

bool copy_from(std::uint64_t start, const std::string& held, std::uint64_t offset, std::span<std::byte> out) {
  if (offset < start || offset + out.size() > start + held.size()) return false;
  std::ranges::copy(std::as_bytes(std::span(held)).subspan(offset - start, out.size()), out.begin());
  return true;
}

}  // namespace

class RemoteFiles::Bytes final : public RemoteBytes {
 public:
  Bytes(std::shared_ptr<RemoteFiles> files, Entry& entry) : files_(std::move(files)), entry_(&entry) {}

  std::uint64_t size() const override { return entry_->listed.size; }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    if (const InputFile* whole = copy()) return whole->read_at(offset, out);
    files_->read(*entry_, offset, out);
  }
  void check(const std::function<void()>& on_progress) const override {
    if (copy() == nullptr) files_->make_whole(*entry_, on_progress);
  }
  const InputFile* copy() const override { return entry_->copy; }

  RemoteFiles& files() const { return *files_; }
  const Entry& entry() const { return *entry_; }

 private:
  std::shared_ptr<RemoteFiles> files_;
  Entry* entry_;
};

RemoteFiles::RemoteFiles(std::filesystem::path top, std::vector<ListedFile> listing, FetchFiles fetch)
    : top_(std::move(top)), fetch_(std::move(fetch)) {
  for (ListedFile& file : listing) {
    Entry& entry = entries_[file.name];
    entry.listed = std::move(file);
    if (!entry.listed.copy.empty()) take_copy(entry, entry.listed.copy);
  }
}

std::vector<std::string> RemoteFiles::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

FilePtr RemoteFiles::open(const std::string& name) {
  Entry& entry = entries_.at(name);
  entry.is_opened = true;
  return std::make_shared<const InputFile>(top_ / name,
                                           std::make_shared<const Bytes>(shared_from_this(), entry));
}

void RemoteFiles::download(std::span<const InputFile* const> files) {
  std::map<RemoteFiles*, std::set<const Entry*>> wanted;
  for (const InputFile* file : files) {
    if (const auto* bytes = dynamic_cast<const Bytes*>(file->remote()))
      wanted[&bytes->files()].insert(&bytes->entry());
  }
  for (const auto& [source, needed] : wanted) {
    const std::scoped_lock lock(source->mutex_);
    std::vector<FileRequest> requests;
    for (const auto& [name, entry] : source->entries_) {
      const bool is_needed = needed.contains(&entry);
      if (entry.copy == nullptr && (is_needed || (entry.listed.is_side_file && !source->has_side_files_)))
        requests.push_back({.file = &entry.listed, .is_optional = !is_needed});
    }
    source->fetch(requests);
    source->has_side_files_ = true;
  }
}

void RemoteFiles::read(Entry& entry, std::uint64_t offset, std::span<std::byte> out) {
  if (out.empty()) return;
  std::unique_lock lock(mutex_);
  while (entry.copy == nullptr) {
    if (copy_from(0, entry.head, offset, out)) return;
    for (const auto& [start, sample] : entry.samples) {
      if (copy_from(start, sample, offset, out)) return;
    }
    fetch_for_read(entry, offset, out.size());
  }
  lock.unlock();
  entry.owned_copy->read_at(offset, out);
}

// A thread that works for another has no watch, and learns from `on_progress` that it should stop.
void RemoteFiles::make_whole(Entry& entry, const std::function<void()>& on_progress) {
  const Monitor monitor = [&](const Progress& /*progress*/) {
    on_progress();
    return true;
  };
  const std::scoped_lock lock(mutex_);
  if (entry.copy != nullptr) return;
  watching_downloads(on_progress ? monitor : Monitor(), [&] { fetch({{.file = &entry.listed}}); });
}

void RemoteFiles::fetch_for_read(Entry& entry, std::uint64_t offset, std::uint64_t count) {
  const ListedFile& file = entry.listed;
  const std::uint64_t held = entry.head.size();
  const std::uint64_t end = offset + count;
  std::vector<FileRequest> requests;
  if (held == 0) {
    for (const Entry* each : with_other_shards(entry)) {
      const ListedFile& listed = each->listed;
      // A file with no hash is fetched only with all the others.
      const bool is_small = listed.size <= first_range && !listed.hash.empty();
      const bool by_range = has_index_at_start(listed.name) && !is_small;
      requests.push_back({.file = &listed, .count = by_range ? std::min(first_range, listed.size) : 0});
    }
  } else if (offset <= held + longest_step && end <= longest_head) {
    const std::uint64_t ahead = std::max(end, held + std::min(3 * held, longest_step));
    requests.push_back({.file = &file, .offset = held, .count = std::min(ahead, file.size) - held});
  } else if (count <= longest_sample && entry.samples.size() < most_samples) {
    requests.push_back(
        {.file = &file, .offset = offset, .count = std::min(longest_sample, file.size - offset)});
  } else {
    requests.push_back({.file = &file});
  }
  fetch(requests);
}

// Once its index or another of its set was opened, a shard is read as part of the whole. The rest will
// follow, and several requests at once take no longer than one.
std::vector<RemoteFiles::Entry*> RemoteFiles::with_other_shards(Entry& entry) {
  const std::filesystem::path path(entry.listed.name);
  const std::optional<WeightsName> name = parse_weights_name(path.filename());
  std::vector<Entry*> all{&entry};
  if (!name || !name->is_shard()) return all;
  bool is_set_wanted = false;
  const std::string folder = std::filesystem::path(path).remove_filename();
  for (auto at = entries_.lower_bound(folder); at != entries_.end() && at->first.starts_with(folder); ++at) {
    Entry& other = at->second;
    const auto its_name = parse_weights_name(at->first.substr(folder.size()));
    if (&other == &entry || !its_name || !its_name->is_named_like(*name)) continue;
    const bool is_fellow = its_name->shard_count == name->shard_count;
    is_set_wanted = is_set_wanted || (other.is_opened && (is_fellow || its_name->is_index));
    if (is_fellow && other.copy == nullptr && other.head.empty()) all.push_back(&other);
  }
  return is_set_wanted ? all : std::vector{&entry};
}

void RemoteFiles::fetch(const std::vector<FileRequest>& requests) {
  if (requests.empty()) return;
  std::vector<FileDelivery> deliveries = fetch_(requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const FileRequest& request = requests[i];
    Entry& entry = entries_.at(request.file->name);
    FileDelivery& delivery = deliveries.at(i);
    if (!delivery.whole.empty()) {
      take_copy(entry, delivery.whole);
    } else if (request.offset == entry.head.size()) {
      entry.head += delivery.bytes;
    } else {
      entry.samples.emplace_back(request.offset, std::move(delivery.bytes));
    }
  }
}

void RemoteFiles::take_copy(Entry& entry, const std::filesystem::path& path) {
  auto copy = std::make_shared<const InputFile>(path, pool_);
  const auto holds = [&](std::uint64_t offset, const std::string& bytes) {
    return read_bytes(*copy, offset, bytes.size()) == bytes;
  };
  if (copy->size() != entry.listed.size || !holds(0, entry.head) ||
      !std::ranges::all_of(entry.samples,
                           [&](const auto& sample) { return holds(sample.first, sample.second); })) {
    const Error error(
        Failure::io,
        text_of("{}: the whole file is not what its size and first bytes promised. Run the command again",
                escape((top_ / entry.listed.name).string())));
    DownloadWatch::note_failure(std::make_exception_ptr(error));
    throw Error(error);
  }
  std::string().swap(entry.head);
  entry.samples.clear();
  entry.owned_copy = std::move(copy);
  entry.copy = entry.owned_copy.get();
}

}  // namespace weightport
