#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "formats/file_store.hpp"

namespace weightport {

// The folder that an archive would unpack to. No name in it ever reaches the file system.
class MemberTree final : public FileStore {
 public:
  // Is called only for a file that is opened, and never on two threads at once.
  using Contents = std::function<StoragePtr()>;

  explicit MemberTree(FilePtr archive) : archive_(std::move(archive)) {}

  // As on unpacking, a later member replaces an earlier one of its name.
  void add_file(std::string_view name, Contents contents);
  void add_folder(std::string_view name);
  void add_hard_link(std::string_view name, std::string_view target);
  void add_symbolic_link(std::string_view name, std::string target);
  // Once all members are there.
  void follow_links();

  FilePtr archive() const override { return archive_; }
  std::vector<FolderEntry> entries_in(const std::filesystem::path& folder) const override;
  std::filesystem::path real_path(const std::filesystem::path& folder) const override;
  bool has(const std::filesystem::path& path) const override { return find(path) != nullptr; }
  bool is_folder(const std::filesystem::path& path) const override;
  FilePtr open(const std::filesystem::path& path) const override;
  bool leads_outside(const std::filesystem::path& path) const override;

 private:
  struct Member {
    enum class Kind : std::uint8_t { folder, file, link };

    Kind kind = Kind::folder;
    bool is_followed = false;
    std::string_view name;
    Member* parent = nullptr;
    std::map<std::string, Member*, std::less<>> children;
    Contents contents;
    std::string target;
    Member* leads_to = nullptr;  // a file or a folder; null if the archive has none there
  };

  Member* add(std::string_view name, Member::Kind kind);
  void follow(Member& link, int links_before);
  template <class OnLink>
  static Member* walk(Member* from, std::string_view path, const OnLink& on_link);
  // A link only where it leads to nothing.
  const Member* find(const std::filesystem::path& path) const;
  const Member& find_folder(const std::filesystem::path& path) const;

  FilePtr archive_;
  std::deque<Member> members_{1};
  Member* root_ = &members_.front();
  std::size_t added_ = 0;
  std::size_t bytes_in_names_ = 0;

  mutable std::mutex mutex_;
  mutable std::set<std::string> opened_;
  mutable std::uint64_t bytes_opened_ = 0;
};

}  // namespace weightport
