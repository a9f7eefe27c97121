#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace weightport {

// A stretch of one unnamed temporary file, which all spills share so that they need one descriptor.
class Spill {
 public:
  explicit Spill(std::uint64_t size);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  void append(std::span<const std::byte> bytes);
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  struct File;
  static std::shared_ptr<File> shared_file();

  std::shared_ptr<File> file_;
  std::uint64_t start_;
  std::uint64_t filled_ = 0;
};

}  // namespace weightport
