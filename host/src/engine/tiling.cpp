#include "engine/tiling.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/computation.hpp"

namespace weightport {
namespace {

// A tile that is read in order stays in a core's own cache until it is written.
constexpr std::uint64_t straight_tile_bytes = 512 << 10;
// A short write is far dearer than a short read: writes to one file take turns, and each makes the kernel
// cache the file in smaller pieces.
constexpr double write_call_bytes = 256 << 10;
// Of a byte in a tile that does not fit that cache, in bytes read.
constexpr double cost_beyond_cache = 0.5;
// Each unbroken run of the source costs this many more elements to transpose, since a short one cannot fill
// a register. That keeps a tile from cutting through a convolution's 3x3 kernels.
constexpr double unbroken_run_elements = 16;

using AxisOrder = std::vector<std::size_t>;  // the innermost first

// Widens the tile along these axes in turn, until it has about `elements`. An axis is cut into equal
// pieces, since a sliver at its end would cost as many calls as a whole tile.
void widen(Shape& tile, const Shape& shape, const AxisOrder& axes, std::int64_t elements) {
  constexpr std::int64_t cache_line = 32;  // elements of 2 bytes
  for (const std::size_t axis : axes) {
    const auto others = static_cast<std::int64_t>(element_count(tile)) / tile[axis];
    const std::int64_t room = std::max(elements / others, tile[axis]);
    if (room >= shape[axis]) {
      tile[axis] = shape[axis];
      continue;
    }
    const std::int64_t unit = room > cache_line ? cache_line : 1;
    const auto in_pieces_of = [](std::int64_t length, std::int64_t piece) {
      return ((length - 1) / piece) + 1;
    };
    const std::int64_t units = in_pieces_of(shape[axis], unit);
    tile[axis] = in_pieces_of(units, in_pieces_of(units, room / unit)) * unit;
    return;
  }
}

// A stretch of a file that holds some of a tile. All lengths are in elements.
struct Stretch {
  double span = 1;
  double useful = 1;
};

// Takes the innermost axes for as long as their gaps are no wider than `widest_gap`.
Stretch stretch_of(const Shape& tile, const Shape& strides, const AxisOrder& axes, double widest_gap) {
  Stretch stretch;
  for (const std::size_t axis : axes) {
    if (tile[axis] == 1) continue;
    const auto stride = static_cast<double>(strides[axis]);
    if (stride - stretch.span > widest_gap) break;
    stretch.span += stride * static_cast<double>(tile[axis] - 1);
    stretch.useful *= static_cast<double>(tile[axis]);
  }
  return stretch;
}

// What each byte costs, as a multiple of its own moving, where a call takes one stretch.
double cost_of(const Stretch& stretch, double call) { return (stretch.span + call) / stretch.useful; }

}  // namespace

Shape tile_size(const Mosaic& mosaic, std::uint64_t most_bytes) {
  const std::size_t size = element_size(mosaic.dtype);
  const auto straight_elements = static_cast<std::int64_t>(std::min(straight_tile_bytes, most_bytes) / size);
  if (std::cmp_less_equal(element_count(mosaic.shape), straight_elements)) return mosaic.shape;

  const Shape grain = grain_of(mosaic);
  AxisOrder output(mosaic.shape.size());
  std::iota(output.rbegin(), output.rend(), 0);
  AxisOrder source = output;
  const auto stride_of = [&](std::size_t axis) { return grain[axis]; };
  std::erase_if(source, [&](std::size_t axis) { return stride_of(axis) == 0; });

  Shape best(mosaic.shape.size(), 1);
  widen(best, mosaic.shape, output, straight_elements);
  if (std::ranges::is_sorted(source, {}, stride_of)) return best;

  std::ranges::stable_sort(source, {}, stride_of);
  const Shape output_strides = row_major_strides(mosaic.shape);
  const double read_call = static_cast<double>(read_call_bytes) / static_cast<double>(size);
  const double write_call = write_call_bytes / static_cast<double>(size);
  const auto cost = [&](const Shape& tile) {
    const bool leaves_cache = std::cmp_greater(element_count(tile), straight_elements);
    return cost_of(stretch_of(tile, grain, source, read_call), read_call) +
           cost_of(stretch_of(tile, grain, source, 0), unbroken_run_elements) +
           cost_of(stretch_of(tile, output_strides, output, 0), write_call) +
           (leaves_cache ? cost_beyond_cache : 0);
  };
  const auto elements = static_cast<std::int64_t>(most_bytes / size);
  for (std::int64_t read_length = 1; read_length <= elements; read_length *= 2) {
    Shape tile(mosaic.shape.size(), 1);
    widen(tile, mosaic.shape, source, read_length);
    widen(tile, mosaic.shape, output, elements);
    if (cost(tile) < cost(best)) best = std::move(tile);
  }
  return best;
}

}  // namespace weightport
