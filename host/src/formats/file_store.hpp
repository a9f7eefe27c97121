#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/input_file.hpp"

namespace weightport {

struct FolderEntry {
  std::string name;
  bool is_folder = false;
};

// What a FileSource reads from: the disk, an archive or a server. Paths are whole, as FileSource::path_of
// gives them.
class FileStore {
 public:
  FileStore() = default;
  FileStore(const FileStore&) = delete;
  FileStore& operator=(const FileStore&) = delete;
  virtual ~FileStore() = default;

  virtual FilePtr archive() const = 0;
  virtual bool is_remote() const { return false; }
  virtual std::vector<FolderEntry> entries_in(const std::filesystem::path& folder) const = 0;
  // With no link in it.
  virtual std::filesystem::path real_path(const std::filesystem::path& folder) const = 0;
  virtual bool has(const std::filesystem::path& path) const = 0;
  virtual bool is_folder(const std::filesystem::path& path) const = 0;
  virtual FilePtr open(const std::filesystem::path& path) const = 0;
  virtual bool leads_outside(const std::filesystem::path& path) const = 0;
};

}  // namespace weightport
