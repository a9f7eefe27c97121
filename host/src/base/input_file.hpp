#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <string>

#include "base/descriptor.hpp"
#include "base/storage.hpp"

namespace weightport {

// A regular file, read with pread and never mapped: one that shrinks gives an error, not SIGBUS.
class InputFile final : public Storage {
 public:
  explicit InputFile(std::filesystem::path path);

  std::uint64_t size() const override { return static_cast<std::uint64_t>(status_.st_size); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override;

  // Throws if the file was written to since it was opened.
  void check_unchanged() const;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  struct stat status_{};
};

// A whole file of up to `largest` bytes.
std::string read_text(const std::filesystem::path& path, std::uint64_t largest);

}  // namespace weightport
