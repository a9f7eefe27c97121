#include "formats/bytes/cursor.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "formats/faults.hpp"

namespace weightport {
namespace {

void require_range(std::uint64_t offset, std::uint64_t count, std::uint64_t size) {
  if (!lies_within(offset, count, size)) {
    fail_truncated(text_of("{} bytes are needed at byte {}, but it ends at {}", count, offset, size));
  }
}

}  // namespace

Cursor::Cursor(StoragePtr storage, std::uint64_t position)
    : storage_(std::move(storage)), size_(storage_->size()) {
  skip(position);
}

void Cursor::require(std::uint64_t count) const { require_range(position(), count, size_); }

void Cursor::skip(std::uint64_t count) {
  require(count);
  if (count <= buffer_.size() - used_) {
    used_ += count;
    return;
  }
  start_ = position() + count;
  used_ = 0;
  buffer_.clear();
}

// Reads start small after a skip, since another array is likely to follow within a few bytes.
void Cursor::refill(std::size_t count) {
  require(count);
  const std::size_t usual = std::clamp<std::size_t>(2 * buffer_.size(), 512, std::size_t{1} << 16);
  const std::size_t wanted = std::min<std::uint64_t>(std::max(count, usual), remaining());
  start_ = position();
  buffer_.erase(0, used_);
  used_ = 0;
  const std::size_t kept = buffer_.size();
  buffer_.resize(wanted);
  storage_->read_at(start_ + kept, std::as_writable_bytes(std::span(buffer_)).subspan(kept));
}

std::string read_bytes(const Storage& storage, std::uint64_t offset, std::size_t count) {
  require_range(offset, count, storage.size());
  std::string bytes(count, '\0');
  storage.read_at(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace weightport
