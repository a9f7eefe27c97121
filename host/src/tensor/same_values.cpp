#include "tensor/same_values.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <vector>

namespace weightport {
namespace {

constexpr std::uint64_t bytes_at_once = 4 << 20;

std::uint64_t extent_of(const Tensor& view) { return reach_of(view.dtype, view.shape, view.strides); }

std::vector<std::byte> bytes_under(const Tensor& view) {
  std::vector<std::byte> bytes(extent_of(view));
  view.storage->read_at(view.offset, bytes);
  return bytes;
}

// Whether reading all that it spans wastes little.
bool is_compact(const Tensor& view) { return extent_of(view) <= (2 * byte_size(view)) + 4096; }

std::size_t widest_axis(const Tensor& view) {
  const auto span_of = [&](std::size_t axis) { return (view.shape[axis] - 1) * view.strides[axis]; };
  return std::ranges::max(std::views::iota(std::size_t{0}, view.shape.size()), {}, span_of);
}

std::array<Tensor, 2> halves_of(const Tensor& view, std::size_t axis) {
  std::array halves{view, view};
  halves[0].shape.edit()[axis] /= 2;
  halves[1].shape.edit()[axis] -= halves[0].shape[axis];
  halves[1].offset += halves[0].shape[axis] * view.strides[axis] * element_size(view.dtype);
  return halves;
}

void copy_from_axis(const Tensor& view, const std::byte* in, const Shape& out_strides, std::byte* out,
                    std::size_t axis) {
  const std::size_t size = element_size(view.dtype);
  if (axis == view.shape.size()) {
    std::memcpy(out, in, size);
    return;
  }
  for (std::int64_t i = 0; i < view.shape[axis]; ++i) {
    copy_from_axis(view, in + (i * view.strides[axis] * size), out_strides,
                   out + (i * out_strides[axis] * size), axis + 1);
  }
}

void copy_view(const Tensor& view, const Shape& out_strides, std::byte* out) {
  if (is_compact(view)) {
    copy_from_axis(view, bytes_under(view).data(), out_strides, out, 0);
    return;
  }
  const std::size_t axis = widest_axis(view);
  const auto [first, second] = halves_of(view, axis);
  copy_view(first, out_strides, out);
  copy_view(second, out_strides, out + (first.shape[axis] * out_strides[axis] * element_size(view.dtype)));
}

std::vector<std::byte> row_major_bytes(const Tensor& view) {
  std::vector<std::byte> bytes(byte_size(view));
  copy_view(view, row_major_strides(view.shape), bytes.data());
  return bytes;
}

bool same_bytes(const std::vector<std::byte>& a, const std::vector<std::byte>& b) {
  return std::memcmp(a.data(), b.data(), a.size()) == 0;
}

// Views that lie alike are read in order, and others in tiles that are nearly square.
bool same_in_halves(const Tensor& a, const Tensor& b) {
  const bool lie_alike = a.strides == b.strides;
  if (byte_size(a) <= bytes_at_once) {
    return (lie_alike && is_compact(a) && same_bytes(bytes_under(a), bytes_under(b))) ||
           same_bytes(row_major_bytes(a), row_major_bytes(b));
  }
  std::size_t axis = widest_axis(a);
  if (!lie_alike || a.shape[axis] == 1) axis = std::ranges::max_element(a.shape) - a.shape.begin();
  const auto ours = halves_of(a, axis);
  const auto theirs = halves_of(b, axis);
  return same_in_halves(ours[0], theirs[0]) && same_in_halves(ours[1], theirs[1]);
}

}  // namespace

bool have_same_values(const Tensor& a, const Tensor& b) {
  return a.dtype == b.dtype && a.shape == b.shape &&
         (element_count(a.shape) == 0 || same_in_halves(as_stored(a), as_stored(b)));
}

}  // namespace weightport
