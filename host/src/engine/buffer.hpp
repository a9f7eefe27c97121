#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace weightport {

// Working memory that starts on a cache line and is never cleared.
class Buffer {
 public:
  // What it held before is lost.
  std::byte* with_room_for(std::size_t bytes) {
    if (bytes > size_) {
      memory_.reset();
      size_ = 0;
      // Not an aligned allocation: glibc before 2.38 cannot reuse a freed one for the next of its size.
      std::size_t room = bytes + cache_line;
      memory_.reset(operator new(room));
      start_ = memory_.get();
      std::align(cache_line, bytes, start_, room);
      size_ = bytes;
      prefer_huge_pages();
    }
    return static_cast<std::byte*>(start_);
  }

 private:
  static constexpr std::size_t cache_line = 64;

  // A tile is filled across its rows, which takes a page fault and a TLB entry for each small page.
  void prefer_huge_pages() const {
    constexpr std::size_t huge_page = 2 << 20;
    void* start = start_;
    std::size_t room = size_;
    if (std::align(huge_page, huge_page, start, room) != nullptr) {
      madvise(start, room - (room % huge_page), MADV_HUGEPAGE);
    }
  }

  struct Release {
    void operator()(void* memory) const { operator delete(memory); }
  };

  std::unique_ptr<void, Release> memory_;
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace weightport
