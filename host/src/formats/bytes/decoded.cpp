#include "formats/bytes/decoded.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "formats/bytes/spill.hpp"
#include "formats/faults.hpp"

namespace weightport {
namespace {

constexpr std::size_t largest_window = std::size_t{8} << 20;
constexpr std::size_t all_windows = std::size_t{28} << 20;
constexpr std::size_t decoder_overhead = std::size_t{128} << 10;
constexpr std::size_t smallest_step = std::size_t{4} << 10;
constexpr std::size_t largest_step = std::size_t{256} << 10;
constexpr std::uint64_t passes_before_spilling = 2;
constexpr unsigned starts_before_spilling = 4;

// A decoder under way, with a ring of the bytes that it gave last.
class Window {
 public:
  Window(std::unique_ptr<Decoder> decoder, std::uint64_t size)
      : decoder_(std::move(decoder)), size_(size), capacity_(std::min<std::uint64_t>(size, largest_window)) {
    // Pages are touched only as they fill: opening an archive reads a few bytes of every array.
    ring_.reserve(capacity_);
  }

  std::uint64_t begin() const { return end_ - ring_.size(); }
  std::uint64_t end() const { return end_; }
  std::size_t cost() const { return capacity_ + decoder_overhead; }

  // Decodes some of what is missing before `goal`, and returns it.
  std::span<const std::byte> advance(std::uint64_t goal) {
    const std::size_t at = end_ % capacity_;
    const std::uint64_t step = std::clamp<std::uint64_t>(goal - end_, smallest_step, largest_step);
    const std::size_t count = std::min({step, size_ - end_, std::uint64_t{capacity_ - at}});
    ring_.resize(std::max(ring_.size(), at + count));
    const std::span<std::byte> fresh = std::span(ring_).subspan(at, count);
    decoder_->decode(fresh);
    end_ += count;
    if (end_ == size_) decoder_->finish();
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

// The windows that were used last, in the whole process: a model may have hundreds of files.
class RecentWindows {
 public:
  void keep(const std::shared_ptr<Window>& window) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = std::ranges::find(windows_, window); found != windows_.end()) {
      windows_.splice(windows_.begin(), windows_, found);
      return;
    }
    windows_.push_front(window);
    for (cost_ += window->cost(); cost_ > all_windows; windows_.pop_back()) cost_ -= windows_.back()->cost();
  }

  void drop(const std::shared_ptr<Window>& window) {
    const std::scoped_lock lock(mutex_);
    if (windows_.remove(window) > 0) cost_ -= window->cost();
  }

 private:
  std::mutex mutex_;
  std::list<std::shared_ptr<Window>> windows_;
  std::size_t cost_ = 0;
};

// Each storage holds it, so it outlives even one that is destroyed as the process exits.
std::shared_ptr<RecentWindows> recent_windows() {
  static const auto windows = std::make_shared<RecentWindows>();
  return windows;
}

class Decoded final : public Storage {
 public:
  Decoded(StoragePtr encoded, std::uint64_t size, StartDecoder start, std::string file_name)
      : encoded_(std::move(encoded)), size_(size), start_(std::move(start)), name_(std::move(file_name)) {}
  Decoded(const Decoded&) = delete;
  Decoded& operator=(const Decoded&) = delete;
  ~Decoded() override { drop_window(); }

  std::uint64_t size() const override { return size_; }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    if (out.empty()) return;
    std::unique_lock lock(mutex_);
    if (!spill_) in_file(name_, [&] { decode_or_spill(offset, out); });
    if (!spill_) return;
    lock.unlock();
    spill_->read_at(offset, out);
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

  void decode_or_spill(std::uint64_t offset, std::span<std::byte> out) const {
    std::shared_ptr<Window> window = window_.lock();
    if (!window || offset < window->begin()) {
      drop_window();
      window_ = window = std::make_shared<Window>(start_(encoded_), size_);
      ++starts_;
      if (is_worth_spilling()) {
        spill(*window);
        return;
      }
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
  }

  // A small storage is decoded whole by any read, so it would pass the first test in ordinary use.
  bool is_worth_spilling() const {
    return (size_ > largest_step && bytes_decoded_ >= passes_before_spilling * size_) ||
           starts_ > starts_before_spilling;
  }

  void spill(Window& window) const {
    auto whole = std::make_unique<Spill>(size_);
    while (window.end() < size_) whole->append(advance(window, size_));
    spill_ = std::move(whole);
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
  StartDecoder start_;
  std::string name_;
  std::shared_ptr<RecentWindows> recent_ = recent_windows();

  mutable std::mutex mutex_;
  mutable std::weak_ptr<Window> window_;
  mutable std::unique_ptr<const Spill> spill_;  // set once
  mutable std::uint64_t bytes_decoded_ = 0;
  mutable std::uint64_t furthest_ = 0;
  mutable unsigned starts_ = 0;
};

}  // namespace

StoragePtr decoded(StoragePtr encoded, std::uint64_t size, StartDecoder start, std::string file_name) {
  return std::make_shared<Decoded>(std::move(encoded), size, std::move(start), std::move(file_name));
}

}  // namespace weightport
