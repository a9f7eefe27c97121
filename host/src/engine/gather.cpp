#include "engine/gather.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "engine/cast.hpp"
#include "engine/computation.hpp"
#include "engine/overflow.hpp"
#include "engine/strided_copy.hpp"
#include "engine/tiling.hpp"

namespace weightport {
namespace {

// What is read at once and then rearranged, so it should stay in a core's own cache.
constexpr std::int64_t slab_bytes = std::int64_t{512} << 10;
// A transposition works on squares of up to this many elements a side.
constexpr std::int64_t square_side = 16;

std::int64_t count_of(std::span<const CopyAxis> axes) {
  std::int64_t count = 1;
  for (const CopyAxis& axis : axes) count *= axis.length;
  return count;
}

// Whether one side of a copy steps through these axes with no gap and no reordering.
bool is_dense(std::span<const CopyAxis> axes, std::int64_t CopyAxis::* side) {
  std::int64_t expected = 1;
  for (std::size_t i = axes.size(); i-- > 0; expected *= axes[i].length) {
    if (axes[i].*side != expected) return false;
  }
  return true;
}

// Sets one side's strides to those of a dense array of `unit`s.
void make_dense(std::span<CopyAxis> axes, std::int64_t CopyAxis::* side, std::int64_t unit = 1) {
  for (std::size_t i = axes.size(); i-- > 0; unit *= axes[i].length) axes[i].*side = unit;
}

// The innermost axes, which one read covers.
struct Run {
  std::size_t first_axis = 0;
  std::int64_t elements = 1;  // with the gaps
};

Run longest_run(const CopyAxes& axes, std::int64_t element_bytes) {
  Run run{axes.size(), 1};
  for (; run.first_axis > 0; --run.first_axis) {
    const CopyAxis& axis = axes[run.first_axis - 1];
    if (axis.from - run.elements > read_call_bytes / element_bytes) break;
    run.elements += (axis.length - 1) * axis.from;
  }
  return run;
}

// Moves one piece's elements from its storage to their places in the output.
class PieceReader {
 public:
  PieceReader(const Piece& piece, Scratch& scratch)
      : piece_(piece),
        scratch_(scratch),
        stored_size_(static_cast<std::int64_t>(element_size(piece.dtypes.front()))),
        final_size_(static_cast<std::int64_t>(element_size(piece.dtypes.back()))) {}

  // `axes` are in the source's order.
  void fill(CopyAxes axes, std::byte* out) {
    const auto* computation = dynamic_cast<const Computation*>(piece_.storage.get());
    if (computation == nullptr) return read(piece_.offset, axes, out);
    const View whole{static_cast<std::int64_t>(piece_.offset) / stored_size_, 0, std::move(axes)};
    cut_for_computing(*computation, whole, slab_bytes / stored_size_,
                      [&](const View& part, const std::optional<Box>& box, std::int64_t count) {
                        compute(*computation, part, box, count, out + (part.to * final_size_));
                      });
  }

 private:
  void compute(const Computation& computation, const View& part, const std::optional<Box>& box,
               std::int64_t count, std::byte* out) {
    if (!scratch_.inner) scratch_.inner = std::make_unique<Scratch>();
    const auto fill_box = [&](const Box& each, std::byte* place) {
      computation.fill(each, place, *scratch_.inner);
    };
    const bool into_place = piece_.dtypes.size() == 1 && is_dense(part.axes, &CopyAxis::from) &&
                            is_dense(part.axes, &CopyAxis::to);
    std::byte* values = into_place ? out : spare(count * stored_size_);
    if (box) {
      fill_box(*box, values);
    } else {
      fill_by_boxes(computation.dtype, computation.shape, part.from * stored_size_,
                    {values, static_cast<std::size_t>(count * stored_size_)}, fill_box);
    }
    if (std::exchange(scratch_.inner->cast_found_nan, false)) scratch_.cast_found_nan = true;
    if (!into_place) arrange(values, part.axes, out);
  }

  void read(std::uint64_t offset, const CopyAxes& axes, std::byte* out) {
    const Run run = longest_run(axes, stored_size_);
    const auto outer = std::span(axes).first(run.first_axis);
    const auto inner = std::span(axes).subspan(run.first_axis);
    if (piece_.dtypes.size() == 1 && is_dense(inner, &CopyAxis::from) && is_dense(inner, &CopyAxis::to)) {
      read_runs(offset, outer, run.elements, out);
    } else if (std::max(count_of(outer) * run.elements, count_of(axes)) * stored_size_ > slab_bytes) {
      read_in_halves(offset, axes, out);
    } else {
      read_slab(offset, axes, run, out);
    }
  }

  void read_runs(std::uint64_t offset, std::span<const CopyAxis> outer, std::int64_t elements,
                 std::byte* out) const {
    for_each_position(outer, [&](std::int64_t from, std::int64_t to) {
      piece_.storage->read_at(offset + (from * stored_size_),
                              {out + (to * stored_size_), static_cast<std::size_t>(elements * stored_size_)});
    });
  }

  // The outermost axis is cut, to keep reads long, unless that would leave less than a square.
  void read_in_halves(std::uint64_t offset, const CopyAxes& axes, std::byte* out) {
    auto cut =
        std::ranges::find_if(axes, [](const CopyAxis& axis) { return axis.length >= 2 * square_side; });
    std::int64_t half = 0;
    if (cut == axes.end()) {
      cut = axes.begin();
      half = cut->length / 2;
    } else {
      half = cut->length / (2 * square_side) * square_side;
    }
    for (const auto& [start, length] :
         {std::pair{std::int64_t{0}, half}, std::pair{half, cut->length - half}}) {
      CopyAxes halved = axes;
      halved[cut - axes.begin()].length = length;
      read(offset + (start * cut->from * stored_size_), in_source_order(std::move(halved)),
           out + (start * cut->to * final_size_));
    }
  }

  void read_slab(std::uint64_t offset, CopyAxes axes, const Run& run, std::byte* out) {
    CopyAxes outer(axes.begin(), axes.begin() + static_cast<std::ptrdiff_t>(run.first_axis));
    make_dense(outer, &CopyAxis::to, run.elements);
    std::byte* values = spare(count_of(outer) * run.elements * stored_size_);
    read_runs(offset, outer, run.elements, values);
    make_dense(std::span(axes).first(run.first_axis), &CopyAxis::from, run.elements);
    arrange(values, std::move(axes), out);
  }

  // Casts the values, and puts them in their places.
  void arrange(std::byte* values, CopyAxes axes, std::byte* out) {
    const std::int64_t count = count_of(axes);
    if (piece_.dtypes.size() > 1 && !is_dense(axes, &CopyAxis::from)) {
      // What lies in the gaps is not ours, and its overflow must not refuse the cast.
      CopyAxes packing = axes;
      make_dense(packing, &CopyAxis::to);
      std::byte* packed = spare(count * stored_size_);
      strided_copy(values, packed, packing, stored_size_);
      values = packed;
      make_dense(axes, &CopyAxis::from);
    }
    for (std::size_t step = 1; step < piece_.dtypes.size(); ++step) {
      const DType dtype = piece_.dtypes[step];
      const bool into_place = step + 1 == piece_.dtypes.size() && is_dense(axes, &CopyAxis::to);
      std::byte* result = into_place ? out : spare(count * static_cast<std::int64_t>(element_size(dtype)));
      const CastOutcome outcome = cast_values(piece_.dtypes[step - 1], values, dtype, result, count);
      if (outcome == CastOutcome::overflow) fail_overflow(dtype);
      if (outcome == CastOutcome::nan) scratch_.cast_found_nan = true;
      if (into_place) return;
      values = result;
    }
    strided_copy(values, out, axes, final_size_);
  }

  // The buffer that does not hold the current values.
  std::byte* spare(std::int64_t bytes) {
    std::swap(scratch_.buffers[0], scratch_.buffers[1]);
    return scratch_.buffers[0].with_room_for(static_cast<std::size_t>(bytes));
  }

  [[noreturn]] void fail_overflow(DType dtype) const {
    throw Overflow(piece_.name,
                   text_of("has a finite value that would become infinite in {}. {}", name_of(dtype),
                           dtype == DType::f16 ? "Use --dtype bf16, which has a wider range, or no cast"
                                               : "Convert without a cast"));
  }

  const Piece& piece_;
  Scratch& scratch_;
  std::int64_t stored_size_;
  std::int64_t final_size_;
};

// Row-major elements [begin, end) of the axes from `axis` on are up to two ragged ends and a box between.
void fill_elements(const Shape& strides, Box box, std::size_t axis, std::int64_t begin, std::int64_t end,
                   const std::function<void(const Box&)>& fill) {
  if (axis == strides.size()) return fill(box);
  const std::int64_t stride = strides[axis];
  while (begin < end) {
    const std::int64_t inside = begin % stride;
    const std::int64_t whole = inside == 0 ? (end - begin) / stride : 0;
    const std::int64_t count = whole > 0 ? whole * stride : std::min(end - begin, stride - inside);
    box.start[axis] = begin / stride;
    box.size[axis] = std::max<std::int64_t>(whole, 1);
    if (whole > 0) {
      fill(box);
    } else {
      fill_elements(strides, box, axis + 1, inside, inside + count, fill);
    }
    begin += count;
  }
}

}  // namespace

void gather_box(const Mosaic& mosaic, const Box& box, std::byte* out, Scratch& scratch) {
  const Shape strides = row_major_strides(box.size);
  for (const Piece& piece : mosaic.pieces) {
    const std::optional<Piece> clipped = clip(piece, box);
    if (!clipped) continue;
    CopyAxes axes;
    std::int64_t first = 0;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      axes.push_back({clipped->box.size[axis], clipped->strides[axis], strides[axis]});
      first += clipped->box.start[axis] * strides[axis];
    }
    PieceReader(*clipped, scratch)
        .fill(in_source_order(std::move(axes)), out + (first * element_size(mosaic.dtype)));
  }
}

void gather_range(const Mosaic& mosaic, std::uint64_t offset, std::span<std::byte> out, Scratch& scratch) {
  fill_by_boxes(mosaic.dtype, mosaic.shape, offset, out,
                [&](const Box& box, std::byte* place) { gather_box(mosaic, box, place, scratch); });
}

void gather_range(const Mosaic& mosaic, std::uint64_t offset, std::span<std::byte> out) {
  Scratch scratch;
  gather_range(mosaic, offset, out, scratch);
}

void fill_by_boxes(DType dtype, const Shape& shape, std::uint64_t offset, std::span<std::byte> out,
                   const std::function<void(const Box& box, std::byte* out)>& fill) {
  if (out.empty()) return;
  const std::size_t size = element_size(dtype);
  std::byte* place = out.data();
  fill_elements(row_major_strides(shape), {Shape(shape.size()), shape}, 0,
                static_cast<std::int64_t>(offset / size),
                static_cast<std::int64_t>((offset + out.size()) / size),
                [&](const Box& box) { fill(box, std::exchange(place, place + byte_size(dtype, box.size))); });
}

}  // namespace weightport
