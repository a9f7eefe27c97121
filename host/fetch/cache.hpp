// Each URL has a folder under downloads/:
//
//     NAME                 a file that arrived whole; it gets here only by a rename
//     .state/NAME.version  which version of it that is
//     .state/NAME.part     a download under way, and NAME.part.version its version
//     .state/complete      there while the folder's files are whole and belong together
//     .state/lock
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "url.hpp"

namespace weightport::fetch {

// What tells one version of a remote file from another.
struct Version {
  std::string path;  // after redirects: a validator means nothing for another resource
  std::string etag;
  std::string last_modified;
  std::uint64_t size = 0;  // 0 where the server did not say

  // For If-Range, which takes no weak validator. Empty where there is none.
  std::string strong_validator() const;
};

// The folder of one URL, held against other processes.
class CacheFolder {
 public:
  // `on_wait` is called while another process has the folder.
  CacheFolder(const std::filesystem::path& cache, const Url& url, const std::function<void()>& on_wait);
  CacheFolder(const CacheFolder&) = delete;
  CacheFolder& operator=(const CacheFolder&) = delete;
  ~CacheFolder();

  const std::filesystem::path& path() const { return path_; }

  bool is_complete() const;
  // By the process that we waited for, which leaves nothing to ask the server.
  bool was_just_completed() const;
  void set_complete(bool complete) const;

 private:
  std::filesystem::path path_;
  int lock_ = -1;
  std::filesystem::file_time_type completed_before_;
};

// One file in such a folder.
class CachedFile {
 public:
  CachedFile(const CacheFolder& folder, const std::string& name);

  const std::filesystem::path& path() const { return path_; }
  std::optional<Version> whole_version() const;
  // Of a partial download that can be resumed.
  std::optional<Version> part_version() const;
  std::uint64_t part_size() const;

  // The copy that is here no longer counts as current.
  void start(const Version& version);
  void resume();
  void append(std::string_view data);
  void commit();
  void discard_part();

 private:
  void check_stream() const;

  const CacheFolder& folder_;
  std::filesystem::path path_;
  std::filesystem::path version_;
  std::filesystem::path part_;
  std::filesystem::path part_version_;
  std::ofstream stream_;
};

// Removes partial downloads that nobody has added to for a week.
void sweep_abandoned_parts(const std::filesystem::path& cache);

}  // namespace weightport::fetch
