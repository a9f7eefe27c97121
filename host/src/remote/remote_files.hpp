// Files on a server, of which no more is fetched than is read.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/input_file.hpp"

namespace weightport {

struct ListedFile {
  std::string name;
  std::uint64_t size = 0;
  std::string hash;
  std::filesystem::path copy;  // if it is on this machine already
  // It is fetched along with the weights if that is allowed, so that a later run needs no network.
  bool is_side_file = false;
};

// A range of a file, or with a count of 0 all of it.
struct FileRequest {
  const ListedFile* file = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
  bool is_optional = false;
};

// A checked copy of the whole file, or else the range, or nothing for one that was optional.
struct FileDelivery {
  std::filesystem::path whole;
  std::string bytes;
};

using FetchFiles = std::function<std::vector<FileDelivery>(std::span<const FileRequest>)>;

// Headers and a few small values are read as ranges, which no hash covers. Anything more, and any check(),
// brings the whole file, and the ranges are then held against that.
class RemoteFiles : public std::enable_shared_from_this<RemoteFiles> {
 public:
  // `top` starts the files' paths.
  RemoteFiles(std::filesystem::path top, std::vector<ListedFile> listing, FetchFiles fetch);

  const std::filesystem::path& top() const { return top_; }
  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return entries_.contains(name); }
  FilePtr open(const std::string& name);

  // See download_files.
  static void download(std::span<const InputFile* const> files);

 private:
  class Bytes;

  struct Entry {
    ListedFile listed;
    std::atomic<bool> is_opened = false;
    std::string head;
    std::vector<std::pair<std::uint64_t, std::string>> samples;  // each with its offset
    FilePtr owned_copy;
    std::atomic<const InputFile*> copy = nullptr;  // read without the lock
  };

  void read(Entry& entry, std::uint64_t offset, std::span<std::byte> out);
  void make_whole(Entry& entry, const std::function<void()>& on_progress);
  void fetch_for_read(Entry& entry, std::uint64_t offset, std::uint64_t count);
  std::vector<Entry*> with_other_shards(Entry& entry);
  void fetch(const std::vector<FileRequest>& requests);
  void take_copy(Entry& entry, const std::filesystem::path& path);

  std::filesystem::path top_;
  FetchFiles fetch_;
  std::shared_ptr<DescriptorPool> pool_ = std::make_shared<DescriptorPool>();
  std::map<std::string, Entry> entries_;
  bool has_side_files_ = false;
  std::mutex mutex_;
};

}  // namespace weightport
