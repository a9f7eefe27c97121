#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/input_file.hpp"

namespace weightport {

class FileStore;
class FileSource;
using FileSourcePtr = std::shared_ptr<const FileSource>;

// The files of one input, a folder, an archive or a repository, by names that are relative to it and joined
// by "/". However many are opened, through it and its subfolders, only a few descriptors are held.
class FileSource {
 public:
  explicit FileSource(const std::filesystem::path& folder);
  FileSource(std::filesystem::path folder, std::shared_ptr<const FileStore> store);

  // As the user would write it: model.zip/vae in an archive. It is empty for the folder of a bare file name.
  const std::filesystem::path& path() const { return folder_; }
  std::filesystem::path path_of(std::string_view name) const { return folder_ / name; }
  // The archive that it lies in, or null.
  FilePtr archive() const;
  // Whether reading one of its files may cost a download.
  bool is_remote() const;
  // Whether the path of an input that led here names a folder or an archive, and not one of its files.
  bool is_given_as(const std::filesystem::path& input) const;

  // Lists are sorted, and lack .git, .cache and links that form a loop. A link that leads nowhere counts
  // as a file, so that opening it reports the fault.
  std::vector<std::string> files() const;
  std::vector<std::string> folders() const;
  // At any depth. A link to a folder that leads_outside() is not entered, and stands as one name.
  std::vector<std::string> files_below() const;

  // Whether it is there, once links are followed.
  bool has(std::string_view name) const;
  bool has_folder(std::string_view name) const;
  FilePtr open(std::string_view name) const;
  // Whether links take it out of the input's outermost folder. A hub cache's blobs count as inside.
  bool leads_outside(std::string_view name) const;

  FileSourcePtr subfolder(std::string_view name) const;

 private:
  std::filesystem::path folder_;
  std::shared_ptr<const FileStore> store_;
};

// A model's folder in a hub's cache, models--OWNER--NAME, stands for its snapshot.
FileSourcePtr open_folder(const FileSourcePtr& folder);
FileSourcePtr open_folder(const std::filesystem::path& folder);

// Whether a name from a file is relative and has no "..", so that it may be opened in a source.
bool stays_inside(std::string_view name);

}  // namespace weightport
