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

// A regular file, read with pread and never mapped: one that shrinks gives an error, not SIGBUS.
class InputFile final : public Storage {
 public:
  // Files that share a pool are closed and opened again as needed, and must then be the same, unchanged.
  explicit InputFile(std::filesystem::path path,
                     std::shared_ptr<DescriptorPool> pool = std::make_shared<DescriptorPool>());

  std::uint64_t size() const override { return static_cast<std::uint64_t>(status_.st_size); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override;

  // Throws if the file was written to since it was opened.
  void check_unchanged() const;

  const std::filesystem::path& path() const { return path_; }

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
};

using FilePtr = std::shared_ptr<const InputFile>;

// A whole file of up to `largest` bytes.
std::string read_text(const InputFile& file, std::uint64_t largest);
std::string read_text(const std::filesystem::path& path, std::uint64_t largest);

}  // namespace weightport
