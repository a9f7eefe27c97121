#pragma once

#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>

#include "base/descriptor.hpp"
#include "base/storage.hpp"

namespace weightport {

// Keeps open the descriptors that were opened last. One that is being read stays open until that read ends.
class DescriptorPool {
 public:
  void keep(std::shared_ptr<const Descriptor> descriptor);

 private:
  std::mutex mutex_;
  std::array<std::shared_ptr<const Descriptor>, 32> kept_;
  std::size_t count_ = 0;
};

class InputFile;
using FilePtr = std::shared_ptr<const InputFile>;

// The bytes of a file on a server.
class RemoteBytes : public Storage {
 public:
  // Null until it has been downloaded.
  virtual const InputFile* copy() const = 0;
};

// A regular file, read with pread and never mapped: one that shrinks gives an error, not SIGBUS. Or what
// such a file unpacks to, or a file on a server.
class InputFile final : public Storage {
 public:
  // Files that share a pool are closed and opened again as needed, and must then be the same, unchanged.
  explicit InputFile(std::filesystem::path path,
                     std::shared_ptr<DescriptorPool> pool = std::make_shared<DescriptorPool>());
  InputFile(std::filesystem::path path, FilePtr archive, StoragePtr unpacked);
  InputFile(std::filesystem::path path, const std::shared_ptr<const RemoteBytes>& remote);

  std::uint64_t size() const override {
    return unpacked_ ? unpacked_->size() : static_cast<std::uint64_t>(status_.st_size);
  }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override;
  void check(const std::function<void()>& on_progress) const override;

  // Throws if the file was written to since it was opened.
  void check_unchanged() const;

  const std::filesystem::path& path() const { return path_; }
  // Itself, the outermost archive that it lies in, or its downloaded copy.
  const InputFile& on_disk() const;
  // Null unless it is on a server.
  const RemoteBytes* remote() const { return remote_; }
  // How many archives it lies in.
  int depth() const { return archive_ ? archive_->depth() + 1 : 0; }

 private:
  std::shared_ptr<const Descriptor> open_now(struct stat& status) const;
  std::shared_ptr<const Descriptor> descriptor() const;
  void keep(const std::shared_ptr<const Descriptor>& descriptor) const;

  std::filesystem::path path_;
  std::string absolute_path_;  // a program that embeds us may change its working directory
  std::shared_ptr<DescriptorPool> pool_;
  struct stat status_{};
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const Descriptor> descriptor_;
  FilePtr archive_;
  StoragePtr unpacked_;
  const RemoteBytes* remote_ = nullptr;  // the same as unpacked_
};

// A whole file of up to `largest` bytes.
std::string read_text(const InputFile& file, std::uint64_t largest);
std::string read_text(const std::filesystem::path& path, std::uint64_t largest);

}  // namespace weightport
