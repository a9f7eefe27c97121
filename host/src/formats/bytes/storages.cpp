#include "formats/bytes/storages.hpp"

#include <algorithm>
#include <cstring>

#include "base/checked.hpp"
#include "tensor/dtype.hpp"

namespace weightport {
namespace {

class HeldBytes final : public Storage {
 public:
  explicit HeldBytes(std::string bytes) : bytes_(std::move(bytes)) {}

  std::uint64_t size() const override { return bytes_.size(); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(std::as_bytes(std::span(bytes_)).subspan(offset, out.size()), out.begin());
  }

 private:
  std::string bytes_;
};

class Range final : public Storage {
 public:
  Range(StoragePtr whole, std::uint64_t offset, std::uint64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}

  std::uint64_t size() const override { return size_; }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    whole_->read_at(offset_ + offset, out);
  }
  void check(const std::function<void()>& on_progress) const override { whole_->check(on_progress); }

 private:
  StoragePtr whole_;
  std::uint64_t offset_;
  std::uint64_t size_;
};

class Joined final : public Storage {
 public:
  explicit Joined(std::vector<StoragePtr> pieces) : pieces_(std::move(pieces)) {
    for (const StoragePtr& piece : pieces_) starts_.push_back(checked_add(starts_.back(), piece->size()));
  }

  std::uint64_t size() const override { return starts_.back(); }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const std::size_t next = std::ranges::upper_bound(starts_, offset) - starts_.begin();
      const std::size_t count = std::min<std::uint64_t>(out.size(), starts_[next] - offset);
      pieces_[next - 1]->read_at(offset - starts_[next - 1], out.first(count));
      out = out.subspan(count);
      offset += count;
    }
  }

  void check(const std::function<void()>& on_progress) const override {
    for (const StoragePtr& piece : pieces_) piece->check(on_progress);
  }

 private:
  std::vector<StoragePtr> pieces_;
  std::vector<std::uint64_t> starts_{0};
};

// Applies `change` to each Word.
template <class Word, class Change>
class Changed final : public Storage {
 public:
  Changed(StoragePtr words, Change change) : words_(std::move(words)), change_(change) {}

  std::uint64_t size() const override { return words_->size() / sizeof(Word) * sizeof(Word); }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::size_t lead = offset % sizeof(Word);
    if (lead == 0 && out.size() % sizeof(Word) == 0) {
      read_words(offset, out);
      return;
    }
    std::vector<std::byte> whole((lead + out.size() + sizeof(Word) - 1) / sizeof(Word) * sizeof(Word));
    read_words(offset - lead, whole);
    std::ranges::copy(std::span(whole).subspan(lead, out.size()), out.begin());
  }

  void check(const std::function<void()>& on_progress) const override { words_->check(on_progress); }

 private:
  void read_words(std::uint64_t offset, std::span<std::byte> out) const {
    words_->read_at(offset, out);
    for (std::size_t at = 0; at < out.size(); at += sizeof(Word)) {
      Word word = 0;
      std::memcpy(&word, &out[at], sizeof word);
      word = static_cast<Word>(change_(word));
      std::memcpy(&out[at], &word, sizeof word);
    }
  }

  StoragePtr words_;
  Change change_;
};

template <class Change>
StoragePtr changed(StoragePtr words, std::size_t width, Change change) {
  switch (width) {
    case 1: return std::make_shared<Changed<std::uint8_t, Change>>(std::move(words), change);
    case 2: return std::make_shared<Changed<std::uint16_t, Change>>(std::move(words), change);
    case 4: return std::make_shared<Changed<std::uint32_t, Change>>(std::move(words), change);
    default: return std::make_shared<Changed<std::uint64_t, Change>>(std::move(words), change);
  }
}

StoragePtr with_top_bit_flipped(StoragePtr words, std::size_t width) {
  const std::uint64_t bit = std::uint64_t{1} << (8 * width - 1);
  return changed(std::move(words), width, [bit](std::uint64_t word) { return word ^ bit; });
}

// A complex number is two real ones.
std::size_t number_size(DType dtype) { return element_size(dtype == DType::c64 ? DType::f32 : dtype); }

}  // namespace

StoragePtr storage_holding(std::string bytes) { return std::make_shared<HeldBytes>(std::move(bytes)); }

StoragePtr range_of(StoragePtr whole, std::uint64_t offset, std::uint64_t size) {
  if (offset == 0 && size == whole->size()) return whole;
  return std::make_shared<Range>(std::move(whole), offset, size);
}

StoragePtr joined(std::vector<StoragePtr> pieces) { return std::make_shared<Joined>(std::move(pieces)); }

StoragePtr byte_swapped(StoragePtr elements, DType dtype) {
  const std::size_t width = number_size(dtype);
  if (width == 1) return elements;
  return changed(std::move(elements), width,
                 [](auto word) { return __builtin_bswap64(word) >> (64 - 8 * sizeof word); });
}

StoragePtr negated(StoragePtr elements, DType dtype) {
  if (is_floating(dtype) || dtype == DType::c64) {
    return with_top_bit_flipped(std::move(elements), number_size(dtype));
  }
  if (dtype == DType::boolean) fail(Failure::damaged, "booleans are marked as negated");
  return changed(std::move(elements), element_size(dtype), [](std::uint64_t word) { return 0 - word; });
}

StoragePtr conjugated(StoragePtr elements, DType dtype) {
  return dtype == DType::c64 ? with_top_bit_flipped(std::move(elements), element_size(dtype)) : elements;
}

}  // namespace weightport
