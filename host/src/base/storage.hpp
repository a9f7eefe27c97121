#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace weightport {

// Bytes, whatever their place and encoding. A read takes its offset, so threads share no cursor.
class Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  virtual std::uint64_t size() const = 0;

  // Fills `out` or throws. The range lies within size(). Any number of threads may read at once.
  virtual void read_at(std::uint64_t offset, std::span<std::byte> out) const = 0;

  // Called after reading and before the result is trusted. Throws if the bytes are not those that were
  // saved. `on_progress` is called between the pieces of any long pass, and may throw to stop it.
  virtual void check(const std::function<void()>& /*on_progress*/) const {}
};

using StoragePtr = std::shared_ptr<const Storage>;

}  // namespace weightport
