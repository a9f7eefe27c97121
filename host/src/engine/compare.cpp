#include "engine/compare.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <mutex>

#include "engine/buffer.hpp"
#include "engine/cast.hpp"
#include "engine/gather.hpp"
#include "engine/stream.hpp"

namespace weightport {
namespace {

constexpr std::size_t batch_elements = 1024;
constexpr std::size_t counterpart_elements = 32 << 10;

// Thrown to leave a stream once the answer is known.
struct Settled {};

// Some whole elements of one dtype.
struct Values {
  DType dtype;
  std::span<const std::byte> bytes;

  std::size_t count() const { return bytes.size() / element_size(dtype); }
  Values part(std::size_t first, std::size_t most) const {
    const std::size_t size = element_size(dtype);
    return {dtype, bytes.subspan(first * size, std::min(most, count() - first) * size)};
  }
  bool operator==(const Values& other) const {
    return dtype == other.dtype && std::memcmp(bytes.data(), other.bytes.data(), bytes.size()) == 0;
  }
};

// One batch as doubles, two to a complex element.
struct Numbers {
  explicit Numbers(const Values& batch) : per_element(batch.dtype == DType::c64 ? 2 : 1) {
    values_as_doubles(batch.dtype, batch.bytes, values.data());
  }
  std::size_t per_element;
  std::array<double, 2 * batch_elements> values;
};

void count_non_finite(double value, NonFinite& counts) {
  counts.nans += std::isnan(value) ? 1 : 0;
  counts.infinities += std::isinf(value) ? 1 : 0;
}

// Doubles cannot tell neighbouring 64-bit integers apart, so those are subtracted first.
double distance_at(std::size_t i, const Values& a, const Values& b, double rounded) {
  const auto exact = [&](auto x, auto y) {
    std::memcpy(&x, &a.bytes[i * sizeof x], sizeof x);
    std::memcpy(&y, &b.bytes[i * sizeof y], sizeof y);
    return static_cast<double>(static_cast<std::uint64_t>(std::max(x, y)) -
                               static_cast<std::uint64_t>(std::min(x, y)));
  };
  if (a.dtype == DType::i64 && b.dtype == a.dtype) return exact(std::int64_t{}, std::int64_t{});
  if (a.dtype == DType::u64 && b.dtype == a.dtype) return exact(std::uint64_t{}, std::uint64_t{});
  return rounded;
}

// Whether two numbers lie within the tolerance. Their error is noted in `found`.
bool weigh(double a, double b, double error, Tolerance tolerance, Discrepancy& found) {
  count_non_finite(a, found.in_a);
  count_non_finite(b, found.in_b);
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  found.max_abs = std::max(found.max_abs, error);
  found.squared_error += error * error;
  if (b != 0) found.max_rel = std::max(found.max_rel, error / std::abs(b));
  return error <= tolerance.absolute + (tolerance.relative * std::abs(b));
}

void compare_batch(const Values& a, const Values& b, std::uint64_t first, Tolerance tolerance,
                   Discrepancy& found) {
  if (a == b && !has_non_finite(a.dtype, a.bytes)) return;
  const bool by_bytes = a.dtype == b.dtype && (tolerance.is_exact() || is_packed(a.dtype));
  const Numbers ours(a);
  const Numbers theirs(b);
  for (std::size_t i = 0, count = a.count(); i < count; ++i) {
    bool agree = true;
    for (std::size_t k = i * ours.per_element; k < (i + 1) * ours.per_element; ++k) {
      const double error = distance_at(i, a, b, std::abs(ours.values[k] - theirs.values[k]));
      agree = weigh(ours.values[k], theirs.values[k], error, tolerance, found) && agree;
    }
    if (agree && (!by_bytes || a.part(i, 1) == b.part(i, 1))) continue;
    ++found.elements;
    found.first = std::min(found.first, first + i);
  }
}

void merge(Discrepancy& total, const Discrepancy& part) {
  total.elements += part.elements;
  total.first = std::min(total.first, part.first);
  total.max_abs = std::max(total.max_abs, part.max_abs);
  total.max_rel = std::max(total.max_rel, part.max_rel);
  total.squared_error += part.squared_error;
  for (const auto side : {&Discrepancy::in_a, &Discrepancy::in_b}) {
    (total.*side).nans += (part.*side).nans;
    (total.*side).infinities += (part.*side).infinities;
  }
}

// Streams `a`, and calls visit(index, first element, a's values, b's values) for all of it.
template <class Visit>
void stream_pairs(std::span<const Expression> a, std::span<const Expression> b, Workers& workers,
                  const Visit& visit) {
  stream_values(a, workers, [&](std::size_t index, std::uint64_t offset, std::span<const std::byte> bytes) {
    const Values run{a[index].dtype, bytes};
    const Mosaic other = lower(b[index]);
    const std::size_t other_size = element_size(other.dtype);
    Buffer buffer;
    for (std::size_t done = 0; done < run.count(); done += counterpart_elements) {
      const Values ours = run.part(done, counterpart_elements);
      const std::uint64_t first = (offset / element_size(run.dtype)) + done;
      const std::span theirs(buffer.with_room_for(ours.count() * other_size), ours.count() * other_size);
      gather_range(other, first * other_size, theirs);
      visit(index, first, ours, Values{other.dtype, theirs});
    }
  });
}

template <class Search>
bool finds_nothing(const Search& search) {
  try {
    search();
    return true;
  } catch (const Settled&) {
    return false;
  }
}

}  // namespace

std::vector<Discrepancy> compare_values(std::span<const Expression> a, std::span<const Expression> b,
                                        Tolerance tolerance, Workers& workers) {
  std::vector<Discrepancy> totals(a.size());
  std::mutex mutex;
  stream_pairs(a, b, workers, [&](std::size_t index, std::uint64_t first, Values ours, Values theirs) {
    Discrepancy found;
    for (std::size_t done = 0; done < ours.count(); done += batch_elements) {
      compare_batch(ours.part(done, batch_elements), theirs.part(done, batch_elements), first + done,
                    tolerance, found);
    }
    const std::scoped_lock lock(mutex);
    merge(totals[index], found);
  });
  return totals;
}

bool is_identical(const Expression& a, const Expression& b, Workers& workers) {
  return a.dtype == b.dtype && a.shape == b.shape && finds_nothing([&] {
           stream_pairs({&a, 1}, {&b, 1}, workers,
                        [](auto /*index*/, auto /*first*/, Values ours, Values theirs) {
                          if (ours != theirs) throw Settled{};
                        });
         });
}

bool is_zero(const Expression& value, Workers& workers) {
  return finds_nothing([&] {
    stream_values({&value, 1}, workers,
                  [&](auto /*index*/, auto /*offset*/, std::span<const std::byte> bytes) {
                    const Values run{value.dtype, bytes};
                    for (std::size_t done = 0; done < run.count(); done += batch_elements) {
                      const Values batch = run.part(done, batch_elements);
                      const Numbers numbers(batch);
                      const auto all = std::span(numbers.values).first(batch.count() * numbers.per_element);
                      if (std::ranges::any_of(all, [](double number) { return number != 0; }))
                        throw Settled{};
                    }
                  });
  });
}

}  // namespace weightport
