#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>

namespace weightport {

// Working memory that starts on a cache line and is never cleared.
class Buffer {
 public:
  // What it held before is lost.
  std::byte* with_room_for(std::size_t bytes) {
    if (bytes > size_) {
      data_.reset();
      size_ = 0;
      data_.reset(static_cast<std::byte*>(operator new(bytes, alignment)));
      size_ = bytes;
      prefer_huge_pages();
    }
    return data_.get();
  }

 private:
  static constexpr std::align_val_t alignment{64};

  // A tile is filled across its rows, which takes a page fault and a TLB entry for each small page.
  void prefer_huge_pages() const {
    constexpr std::size_t huge_page = 2 << 20;
    void* start = data_.get();
    std::size_t room = size_;
    if (std::align(huge_page, huge_page, start, room) != nullptr) {
      madvise(start, room - (room % huge_page), MADV_HUGEPAGE);
    }
  }

  struct Release {
    void operator()(std::byte* data) const { operator delete(data, alignment); }
  };

  std::unique_ptr<std::byte, Release> data_;
  std::size_t size_ = 0;
};

}  // namespace weightport
