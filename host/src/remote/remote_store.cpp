#include "remote/remote_store.hpp"

#include "base/error.hpp"
#include "formats/file_store.hpp"

namespace weightport {
namespace {

class RemoteStore final : public FileStore {
 public:
  explicit RemoteStore(std::shared_ptr<RemoteFiles> files)
      : files_(std::move(files)), top_(files_->top().lexically_normal()) {
    folders_[""];
    for (const std::string& name : files_->names()) add(name, false);
  }

  FilePtr archive() const override { return nullptr; }
  bool is_remote() const override { return true; }

  std::vector<FolderEntry> entries_in(const std::filesystem::path& folder) const override {
    const auto found = folders_.find(name_of_path(folder));
    if (found == folders_.end()) fail_io(folder.native(), "list", has(folder) ? ENOTDIR : ENOENT);
    return found->second;
  }

  std::filesystem::path real_path(const std::filesystem::path& folder) const override {
    const std::string name = name_of_path(folder);
    return name.empty() ? top_ : top_ / name;
  }

  bool has(const std::filesystem::path& path) const override {
    return is_folder(path) || files_->has(name_of_path(path));
  }

  bool is_folder(const std::filesystem::path& path) const override {
    return folders_.contains(name_of_path(path));
  }

  FilePtr open(const std::filesystem::path& path) const override {
    const std::string name = name_of_path(path);
    if (!files_->has(name)) fail_io(path.native(), "open", is_folder(path) ? EISDIR : ENOENT);
    return files_->open(name);
  }

  bool leads_outside(const std::filesystem::path& /*path*/) const override { return false; }

 private:
  void add(const std::string& name, bool is_folder) {
    const std::size_t slash = name.rfind('/');
    const std::string parent = name.substr(0, slash == std::string::npos ? 0 : slash);
    if (!folders_.contains(parent)) add(parent, true);
    folders_[parent].push_back({name.substr(slash + 1), is_folder});
  }

  // ".." for a path that is not below the top.
  std::string name_of_path(const std::filesystem::path& path) const {
    std::string name = path.lexically_normal().lexically_relative(top_);
    if (name.ends_with('/')) name.pop_back();
    if (name.empty()) return "..";
    return name == "." ? "" : name;
  }

  std::shared_ptr<RemoteFiles> files_;
  std::filesystem::path top_;
  std::map<std::string, std::vector<FolderEntry>> folders_;
};

}  // namespace

FileSourcePtr folder_of_remote(std::shared_ptr<RemoteFiles> files) {
  std::filesystem::path top = files->top();
  return std::make_shared<const FileSource>(std::move(top),
                                            std::make_shared<const RemoteStore>(std::move(files)));
}

}  // namespace weightport
