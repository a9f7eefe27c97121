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

// A regular file, read with pread and never mapped: one that shrinks gives an error, not SIGBUS. Or what
// such a file unpacks to.
class InputFile final : public Storage {
 public:
  // Files that share a pool are closed and opened again as needed, and must then be the same, unchanged.
  explicit InputFile(std::filesystem::path path,
                     std::shared_ptr<DescriptorPool> pool = std::make_shared<DescriptorPool>());
  InputFile(std::filesystem::path path, FilePtr archive, StoragePtr unpacked);

  std::uint64_t size() const override {
    return unpacked_ ? unpacked_->size() : static_cast<std::uint64_t>(status_.st_size);
  }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override;
  void check(const std::function<void()>& on_progress) const override;

  // Throws if the file was written to since it was opened.
  void check_unchanged() const;

  const std::filesystem::path& path() const { return path_; }
  // Itself, or the outermost archive that it lies in.
  const InputFile& on_disk() const { return archive_ ? archive_->on_disk() : *this; }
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
};

// A whole file of up to `largest` bytes.
std::string read_text(const InputFile& file, std::uint64_t largest);
std::string read_text(const std::filesystem::path& path, std::uint64_t largest);

}  // namespace weightport
