#include "formats/bytes/decoded.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "base/fork_safe.hpp"
#include "formats/bytes/spill.hpp"
#include "formats/faults.hpp"

namespace weightport {
namespace {

constexpr std::size_t all_windows = std::size_t{28} << 20;
constexpr std::size_t decoder_overhead = std::size_t{128} << 10;
constexpr std::size_t smallest_step = std::size_t{4} << 10;
constexpr std::size_t largest_step = std::size_t{256} << 10;
constexpr std::uint64_t passes_before_spilling = 2;
constexpr unsigned starts_before_spilling = 4;

// A decoder under way, with a ring of the bytes that it gave last.
class Window {
 public:
  Window(std::unique_ptr<Decoder> decoder, std::uint64_t size, std::size_t capacity)
      : decoder_(std::move(decoder)), size_(size), capacity_(capacity) {
    // Pages are touched only as they fill: opening an archive reads a few bytes of every array.
    ring_.reserve(capacity_);
  }

  std::uint64_t begin() const { return end_ - ring_.size(); }
  std::uint64_t end() const { return end_; }
  std::size_t cost() const {
    return capacity_ + std::max(decoder_overhead, decoder_ ? decoder_->memory() : 0);
  }

  // Decodes some of what is missing before `goal`, and returns it.
  std::span<const std::byte> advance(std::uint64_t goal) {
    const std::size_t at = end_ % capacity_;
    const std::uint64_t step = std::clamp<std::uint64_t>(goal - end_, smallest_step, largest_step);
    const std::size_t count = std::min({step, size_ - end_, std::uint64_t{capacity_ - at}});
    ring_.resize(std::max(ring_.size(), at + count));
    const std::span<std::byte> fresh = std::span(ring_).subspan(at, count);
    decoder_->decode(fresh);
    end_ += count;
    if (end_ == size_) std::exchange(decoder_, nullptr)->finish();
    return fresh;
  }

  // Bytes from `offset`, which lies within [begin, end).
  std::span<const std::byte> from(std::uint64_t offset) const {
    const std::size_t at = offset % capacity_;
    return std::span(ring_).subspan(at, std::min<std::uint64_t>(end_ - offset, capacity_ - at));
  }

 private:
  std::unique_ptr<Decoder> decoder_;
  std::uint64_t size_;
  std::size_t capacity_;
  std::vector<std::byte> ring_;
  std::uint64_t end_ = 0;
};

// What the whole process holds for reads that may come: a model may have hundreds of files.
class RecentWindows {
 public:
  void keep(const std::shared_ptr<Window>& window) {
    const std::scoped_lock lock(mutex_);
    remove(window);
    windows_.push_front({window, window->cost()});
    cost_ += windows_.front().cost;
    for (; cost_ > all_windows && windows_.size() > 1; windows_.pop_back()) cost_ -= windows_.back().cost;
  }

  void drop(const std::shared_ptr<Window>& window) {
    const std::scoped_lock lock(mutex_);
    remove(window);
  }

  // A spill that has served its purpose, most likely, stays until another needs the room.
  void retire(StoragePtr spill) {
    const std::scoped_lock lock(mutex_);
    retired_.insert(std::move(spill));
  }

  void drop(const StoragePtr& spill) {
    const std::scoped_lock lock(mutex_);
    retired_.erase(spill);
  }

  void drop_retired() {
    std::set<StoragePtr> freed_after_unlocking;
    const std::scoped_lock lock(mutex_);
    retired_.swap(freed_after_unlocking);
  }

 private:
  struct Kept {
    std::shared_ptr<Window> window;
    std::size_t cost = 0;
  };

  void remove(const std::shared_ptr<Window>& window) {
    const auto found = std::ranges::find(windows_, window, &Kept::window);
    if (found == windows_.end()) return;
    cost_ -= found->cost;
    windows_.erase(found);
  }

  std::mutex& mutex_ = fork_safe_mutex<RecentWindows>();
  std::list<Kept> windows_;
  std::size_t cost_ = 0;
  std::set<StoragePtr> retired_;
};

// Each storage holds it, so it outlives even one that is destroyed as the process exits.
std::shared_ptr<RecentWindows> recent_windows() {
  static const auto windows = std::make_shared<RecentWindows>();
  return windows;
}

class Decoded final : public Storage {
 public:
  Decoded(StoragePtr encoded, std::uint64_t size, StartDecoder start, std::string file_name,
          std::uint64_t window)
      : encoded_(std::move(encoded)),
        size_(size),
        window_size_(std::min(size, std::clamp(window, largest_step, largest_window))),
        start_(std::move(start)),
        name_(std::move(file_name)) {}
  Decoded(const Decoded&) = delete;
  Decoded& operator=(const Decoded&) = delete;
  ~Decoded() override {
    drop_window();
    if (const StoragePtr spill = spill_.lock()) recent_->drop(spill);
  }

  std::uint64_t size() const override { return size_; }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    if (out.empty()) return;
    std::unique_lock lock(mutex_);
    StoragePtr spill = spill_.lock();
    if (!spill) spill = in_file(name_, [&] { return decode_or_spill(offset, out); });
    bytes_served_ += out.size();
    // Only the first is given up, so that a storage that is read again and again is not decoded each time.
    if (held_spill_ && spills_ == 1 && bytes_served_ >= size_) recent_->retire(std::move(held_spill_));
    lock.unlock();
    if (spill) spill->read_at(offset, out);
  }

  void check(const std::function<void()>& on_progress) const override {
    for (std::byte last{}; const auto offset = next_unchecked();) {
      read_at(*offset, {&last, 1});
      if (on_progress) on_progress();
    }
    encoded_->check(on_progress);
  }

 private:
  // The decoder checks as it goes, so it is enough to lead it to the end once.
  std::optional<std::uint64_t> next_unchecked() const {
    const std::scoped_lock lock(mutex_);
    if (furthest_ == size_) return std::nullopt;
    return std::min(furthest_ + largest_window, size_ - 1);
  }

  // Fills `out`, or gives the spill to fill it from.
  StoragePtr decode_or_spill(std::uint64_t offset, std::span<std::byte> out) const {
    std::shared_ptr<Window> window = window_.lock();
    // So begins the reading of a zip archive, which goes on to its start.
    const bool leaps_to_end = size_ - offset < largest_step && offset > furthest_ + 2 * largest_window;
    if (!window || offset < window->begin() || leaps_to_end) {
      drop_window();
      window_ = window = std::make_shared<Window>(start_(encoded_), size_, window_size_);
      ++starts_;
      if (leaps_to_end || is_worth_spilling()) return spill(*window);
    }
    while (!out.empty()) {
      while (window->end() <= offset) advance(*window, offset + out.size());
      const std::span<const std::byte> ready = window->from(offset);
      const std::size_t count = std::min(ready.size(), out.size());
      std::ranges::copy(ready.first(count), out.begin());
      out = out.subspan(count);
      offset += count;
    }
    recent_->keep(window);
    return nullptr;
  }

  // A small storage is decoded whole by any read, so it would pass the first test in ordinary use.
  bool is_worth_spilling() const {
    return (size_ > largest_step && bytes_decoded_ >= passes_before_spilling * size_) ||
           starts_ > starts_before_spilling;
  }

  StoragePtr spill(Window& window) const {
    recent_->drop_retired();
    auto whole = std::make_shared<Spill>(size_);
    while (window.end() < size_) whole->append(advance(window, size_));
    ++spills_;
    spill_ = held_spill_ = whole;
    return whole;
  }

  std::span<const std::byte> advance(Window& window, std::uint64_t goal) const {
    try {
      const std::span<const std::byte> fresh = window.advance(goal);
      bytes_decoded_ += fresh.size();
      furthest_ = std::max(furthest_, window.end());
      return fresh;
    } catch (...) {
      drop_window();  // its ring holds bytes that no other thread may be given
      throw;
    }
  }

  void drop_window() const {
    if (const auto window = std::exchange(window_, {}).lock()) recent_->drop(window);
  }

  StoragePtr encoded_;
  std::uint64_t size_;
  std::size_t window_size_;
  StartDecoder start_;
  std::string name_;
  std::shared_ptr<RecentWindows> recent_ = recent_windows();

  mutable std::mutex mutex_;
  mutable std::weak_ptr<Window> window_;
  mutable std::weak_ptr<const Storage> spill_;
  mutable StoragePtr held_spill_;
  mutable std::uint64_t bytes_served_ = 0;
  mutable std::uint64_t bytes_decoded_ = 0;
  mutable std::uint64_t furthest_ = 0;
  mutable unsigned starts_ = 0;
  mutable unsigned spills_ = 0;
};

}  // namespace

StoragePtr decoded(StoragePtr encoded, std::uint64_t size, StartDecoder start, std::string file_name,
                   std::uint64_t window) {
  return std::make_shared<Decoded>(std::move(encoded), size, std::move(start), std::move(file_name), window);
}

}  // namespace weightport
