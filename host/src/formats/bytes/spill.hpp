#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/storage.hpp"

namespace weightport {

// A stretch of one unnamed temporary file, which all spills share so that they need one descriptor.
class Spill final : public Storage {
 public:
  explicit Spill(std::uint64_t room);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill() override;

  void append(std::span<const std::byte> bytes);
  std::uint64_t size() const override { return filled_; }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override;

 private:
  struct File;
  static std::shared_ptr<File> shared_file();

  std::shared_ptr<File> file_;
  std::uint64_t start_;
  std::uint64_t filled_ = 0;
};

}  // namespace weightport
