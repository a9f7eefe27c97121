#include "formats/zip/passing_crc.hpp"

#include <algorithm>

#include "base/crc.hpp"

namespace weightport {
namespace {

// Placing a range costs as much as summing some kilobytes, so short ones from the middle are left for later.
constexpr std::uint64_t shortest_island = 16 << 10;
constexpr std::size_t most_islands = 4096;
constexpr std::uint64_t bytes_read_at_once = 256 << 10;

}  // namespace

std::vector<PassingCrc::Stretch>::iterator PassingCrc::first_ending_after(std::uint64_t offset) {
  return std::ranges::upper_bound(islands_, offset, {}, &Stretch::end);
}

bool PassingCrc::is_wanted(Stretch stretch, std::uint64_t size) {
  const auto next = first_ending_after(stretch.begin);
  if (stretch.begin < summed_to_ || (next != islands_.end() && next->begin < stretch.end)) return false;
  if (stretch.begin == summed_to_ || stretch.end == size) return true;
  const bool extends_island = next != islands_.begin() && std::prev(next)->end == stretch.begin;
  return stretch.end - stretch.begin >= shortest_island && (extends_island || islands_.size() < most_islands);
}

void PassingCrc::note(Stretch stretch, std::uint32_t term) {
  crc_ ^= term;
  auto next = first_ending_after(stretch.begin);
  if (next != islands_.end() && next->begin == stretch.end) {
    stretch.end = next->end;
    next = islands_.erase(next);
  }
  if (stretch.begin == summed_to_) {
    summed_to_ = stretch.end;
  } else if (next != islands_.begin() && std::prev(next)->end == stretch.begin) {
    std::prev(next)->end = stretch.end;
  } else {
    islands_.insert(next, stretch);
  }
}

// A CRC is linear, so each range adds a term that depends only on its bytes and its distance from the end.
void PassingCrc::add(std::uint64_t offset, std::span<const std::byte> bytes, std::uint64_t size) {
  const Stretch stretch{offset, offset + bytes.size()};
  std::unique_lock lock(mutex_);
  if (bytes.empty() || !is_wanted(stretch, size)) return;
  lock.unlock();
  const std::uint32_t term = crc_joined(crc_of(bytes), 0, size - stretch.end);
  lock.lock();
  if (is_wanted(stretch, size)) note(stretch, term);
}

std::uint32_t PassingCrc::complete(std::uint64_t size, const Read& read) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::byte> buffer;
  while (summed_to_ < size) {
    const std::uint64_t end = islands_.empty() ? size : islands_.front().begin;
    std::uint32_t crc = 0;
    for (std::uint64_t at = summed_to_; at < end; at += buffer.size()) {
      buffer.resize(std::min(bytes_read_at_once, end - at));
      read(at, buffer);
      crc = crc_of(buffer, crc);
    }
    note({summed_to_, end}, crc_joined(crc, 0, size - end));
  }
  islands_ = std::vector<Stretch>();
  return crc_;
}

}  // namespace weightport
