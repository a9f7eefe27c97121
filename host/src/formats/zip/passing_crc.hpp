#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

namespace weightport {

// The CRC of a record, summed from the ranges that happen to be read: in any order, on any threads, and
// perhaps more than once. Only what never passed is read for its sake.
class PassingCrc {
 public:
  using Read = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

  // `size` is the record's.
  void add(std::uint64_t offset, std::span<const std::byte> bytes, std::uint64_t size);
  std::uint32_t complete(std::uint64_t size, const Read& read);

 private:
  struct Stretch {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  std::vector<Stretch>::iterator first_ending_after(std::uint64_t offset);
  bool is_wanted(Stretch stretch, std::uint64_t size);
  void note(Stretch stretch, std::uint32_t term);

  std::mutex mutex_;
  std::uint64_t summed_to_ = 0;   // all before this is summed, so reading in order allocates nothing
  std::vector<Stretch> islands_;  // what is summed beyond that, in order, with gaps between
  std::uint32_t crc_ = 0;
};

}  // namespace weightport
