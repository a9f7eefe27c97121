#include "learn/fingerprints.hpp"

#include <algorithm>
#include <atomic>

#include "engine/cast.hpp"
#include "engine/stream.hpp"
#include "kernels/element_hash.hpp"

namespace weightport::learning {
namespace {

// Calls `visit` with a word of the values' size, and runs of them in that precision.
template <class Visit>
void for_each_run(DType dtype, std::span<const std::byte> bytes, DType precision, const Visit& visit) {
  const auto give = [&](const std::byte* values, std::size_t count) {
    switch (element_size(precision)) {
      case 1: return visit(std::uint8_t{}, values, count);
      case 2: return visit(std::uint16_t{}, values, count);
      case 4: return visit(std::uint32_t{}, values, count);
      default: return visit(std::uint64_t{}, values, count);
    }
  };
  const std::size_t size = element_size(dtype);
  const std::size_t count = bytes.size() / size;
  if (dtype == precision) return give(bytes.data(), count);
  constexpr std::size_t longest_run = 2048;
  alignas(64) std::array<std::byte, longest_run * sizeof(double)> cast;  // NOLINT(*-member-init)
  for (std::size_t done = 0; done < count; done += longest_run) {
    const std::size_t run = std::min(longest_run, count - done);
    // A value that overflows here has done so in the other file too.
    static_cast<void>(cast_values(dtype, bytes.data() + (done * size), precision, cast.data(), run));
    give(cast.data(), run);
  }
}

std::uint64_t sum_of_hashes(DType dtype, std::span<const std::byte> bytes, DType precision) {
  std::uint64_t sum = 0;
  for_each_run(dtype, bytes, precision, [&](auto word, const std::byte* values, std::size_t count) {
    sum += best_kernels().sum_hashes(sizeof word, values, count);
  });
  return sum;
}

}  // namespace

void take_fingerprints(const Items& items, DType precision, Workers& workers) {
  std::vector<Expression> values;
  for (Item* item : items) {
    const Tensor& tensor = item->stored;
    item->print = {.count = static_cast<std::int64_t>(element_count(tensor.shape)),
                   .dtype = is_floating(tensor.dtype) ? precision : tensor.dtype};
    values.push_back(source_of(tensor));
  }
  std::vector<std::atomic<std::uint64_t>> sums(items.size());
  std::vector<std::uint64_t> firsts(items.size());
  workers.begin("checksum", total_bytes(values));
  stream_values(values, workers, [&](std::size_t i, std::uint64_t offset, std::span<const std::byte> bytes) {
    const DType dtype = values[i].dtype;
    sums[i] += sum_of_hashes(dtype, bytes, items[i]->print.dtype);
    if (offset == 0)
      firsts[i] = sum_of_hashes(dtype, bytes.first(element_size(dtype)), items[i]->print.dtype);
  });
  for (std::size_t i = 0; i < items.size(); ++i) {
    items[i]->print.sum = sums[i];
    items[i]->is_uniform = sums[i] == firsts[i] * static_cast<std::uint64_t>(items[i]->print.count);
  }
}

std::vector<std::uint64_t> sums_along(const Item& item, std::size_t axis, Workers& workers) {
  const Tensor& tensor = item.stored;
  std::vector<std::uint64_t> sums(static_cast<std::size_t>(tensor.shape[axis]));
  const auto stride = static_cast<std::size_t>(row_major_strides(tensor.shape)[axis]);
  std::size_t slice = 0;
  std::size_t left = stride;  // of this slice's run of elements
  const auto add = [&](auto word, const std::byte* values, std::size_t count) {
    using Word = decltype(word);
    for (std::size_t done = 0; done < count;) {
      if (stride == 1) {
        const std::size_t run = std::min(sums.size() - slice, count - done);
        for (std::size_t i = 0; i < run; ++i) sums[slice + i] += hash_at<Word>(values, done + i);
        slice += run;
        done += run;
      } else {
        const std::size_t run = std::min(left, count - done);
        sums[slice] += best_kernels().sum_hashes(sizeof word, values + (done * sizeof(Word)), run);
        done += run;
        left -= run;
        if (left > 0) continue;
        left = stride;
        ++slice;
      }
      if (slice == sums.size()) slice = 0;
    }
  };
  const Mosaic mosaic = mosaic_of(tensor);
  const std::uint64_t total = byte_size(tensor);
  const std::uint64_t step = std::min<std::uint64_t>(total, 256 << 10);
  Buffer buffer;
  Scratch scratch;
  for (std::uint64_t offset = 0; offset < total; offset += step) {
    const std::span bytes(buffer.with_room_for(step), std::min(step, total - offset));
    gather_range(mosaic, offset, bytes, scratch);
    for_each_run(tensor.dtype, bytes, item.print.dtype, add);
    workers.advance(bytes.size());
  }
  return sums;
}

Elements::Elements(const Item& item) : mosaic_(mosaic_of(item.stored)), precision_(item.print.dtype) {
  constexpr std::uint64_t small = 64 << 10;
  if (const std::uint64_t size = byte_size(item.stored); size > 0 && size <= small) {
    whole_.resize(size);
    gather_range(mosaic_, 0, whole_, scratch_);
  }
}

std::uint64_t Elements::at(std::int64_t index) {
  const std::size_t size = element_size(mosaic_.dtype);
  const std::uint64_t offset = static_cast<std::uint64_t>(index) * size;
  if (!whole_.empty())
    return sum_of_hashes(mosaic_.dtype, std::span(whole_).subspan(offset, size), precision_);
  alignas(8) std::array<std::byte, 8> bytes{};
  gather_range(mosaic_, offset, std::span(bytes).first(size), scratch_);
  return sum_of_hashes(mosaic_.dtype, std::span(bytes).first(size), precision_);
}

}  // namespace weightport::learning
