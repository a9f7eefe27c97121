#include "engine/computation.hpp"

#include <algorithm>

namespace weightport {
namespace {

// To ask for a box costs about as much as this many more elements in it.
constexpr std::int64_t call_elements = 4096;
// What fills the registers of a transposition, and a cache line.
constexpr std::int64_t least_run = 16;

class ViewCutter {
 public:
  ViewCutter(const Computation& computation, std::int64_t most, const ComputePart& compute)
      : shape_(computation.shape),
        strides_(row_major_strides(shape_)),
        transposes_(is_transposed(computation.grain)),
        most_(most),
        compute_(compute) {}

  void cut(View view) const {
    std::erase_if(view.axes, [](const CopyAxis& step) { return step.length == 1; });
    std::int64_t wanted = 1;
    std::int64_t span = 1;
    for (const CopyAxis& step : view.axes) {
      wanted *= step.length;
      span += (step.length - 1) * step.from;
    }
    if (wanted > most_) {
      if (!transposes_ || !cut_at_seam(view)) halve(view, axis_to_shorten(view));
      return;
    }
    const std::int64_t worthwhile = std::min(most_, wanted + std::max(wanted / 4, call_elements));
    if (const std::optional<Box> box = box_around(view)) {
      const auto count = static_cast<std::int64_t>(element_count(box->size));
      if (count <= worthwhile) return compute_(within(*box, std::move(view)), box, count);
    }
    if (span <= worthwhile) return compute_(view, std::nullopt, span);
    if (!cut_at_seam(view)) halve(view, 0);
  }

 private:
  // The tensor's axis along which a step of the view goes. Any will do for one that stays in place.
  std::size_t axis_of(const CopyAxis& step) const {
    const auto found = std::ranges::find_if(strides_, [&](auto stride) { return stride <= step.from; });
    return found == strides_.end() ? 0 : found - strides_.begin();
  }

  std::int64_t index_on(std::size_t axis, const View& view) const {
    return view.from / strides_[axis] % shape_[axis];
  }

  // Nothing, where one of the view's axes runs over the end of the tensor's.
  std::optional<Box> box_around(const View& view) const {
    Box box{Shape(shape_.size()), Shape(shape_.size(), 1)};
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) box.start[axis] = index_on(axis, view);
    for (const CopyAxis& step : view.axes) {
      const std::size_t axis = axis_of(step);
      box.size[axis] += (step.length - 1) * (step.from / strides_[axis]);
      if (step.from % strides_[axis] != 0 || box.start[axis] + box.size[axis] > shape_[axis])
        return std::nullopt;
    }
    return box;
  }

  View within(const Box& box, View view) const {
    const Shape inside = row_major_strides(box.size);
    for (CopyAxis& step : view.axes) {
      const std::size_t axis = axis_of(step);
      step.from = step.from / strides_[axis] * inside[axis];
    }
    return view;
  }

  // After a reshape, one axis of a view may run through several of the tensor's. It is then a ragged start,
  // whole rounds of the innermost of those, and a ragged end.
  bool cut_at_seam(const View& view) const {
    for (std::size_t number = 0; number < view.axes.size(); ++number) {
      const CopyAxis& step = view.axes[number];
      const std::size_t axis = axis_of(step);
      const std::int64_t unit = step.from / strides_[axis];
      if (unit == 0 || step.from % strides_[axis] != 0 || shape_[axis] % unit != 0) continue;
      const std::int64_t round = shape_[axis] / unit;
      const std::int64_t before_seam = round - (index_on(axis, view) / unit);
      if (step.length <= before_seam) continue;
      if (before_seam < round || step.length % round != 0) {
        cut_in_two(view, number, before_seam < round ? before_seam : step.length / round * round);
        return true;
      }
      View rounds = view;
      rounds.axes[number].length = round;
      rounds.axes.push_back({step.length / round, step.from * round, step.to * round});
      std::ranges::stable_sort(rounds.axes, std::greater(), &CopyAxis::from);
      cut(std::move(rounds));
      return true;
    }
    return false;
  }

  // The outermost keeps reads long and leaves no gaps. But a transposition needs some length on both sides.
  std::size_t axis_to_shorten(const View& view) const {
    const CopyAxis& outermost = view.axes.front();
    if (!transposes_ && (outermost.to != 1 || outermost.length >= 2 * least_run)) return 0;
    return std::ranges::max_element(view.axes, {}, &CopyAxis::length) - view.axes.begin();
  }

  void halve(const View& view, std::size_t number) const {
    const std::int64_t half = view.axes[number].length / 2;
    cut_in_two(view, number, half < least_run ? half : half / least_run * least_run);
  }

  void cut_in_two(const View& view, std::size_t number, std::int64_t at) const {
    const CopyAxis& step = view.axes[number];
    View part = view;
    part.axes[number].length = at;
    cut(part);
    part.axes[number].length = step.length - at;
    part.from += at * step.from;
    part.to += at * step.to;
    cut(std::move(part));
  }

  const Shape& shape_;
  Shape strides_;
  bool transposes_;  // what it reads
  std::int64_t most_;
  const ComputePart& compute_;
};

}  // namespace

void Computation::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  Scratch scratch;
  fill_by_boxes(dtype, shape, offset, out,
                [&](const Box& box, std::byte* place) { fill(box, place, scratch); });
}

Mosaic computed_mosaic(DType dtype, const Shape& shape, std::string_view name, FillBox fill, Shape grain) {
  Mosaic mosaic = mosaic_of(dtype, shape, row_major_strides(shape),
                            std::make_shared<Computation>(dtype, shape, std::move(fill), std::move(grain)));
  mosaic.pieces.front().name = name;
  return mosaic;
}

const Computation* computation_of(const Mosaic& mosaic) {
  const Piece& piece = mosaic.pieces.front();
  const auto* computation = dynamic_cast<const Computation*>(piece.storage.get());
  const bool is_whole = computation != nullptr && mosaic.pieces.size() == 1 && piece.dtypes.size() == 1 &&
                        computation->shape == mosaic.shape &&
                        piece.strides == row_major_strides(mosaic.shape);
  return is_whole ? computation : nullptr;
}

Shape grain_of(const Mosaic& mosaic) {
  const Piece& largest = *std::ranges::max_element(
      mosaic.pieces, {}, [](const Piece& piece) { return element_count(piece.box.size); });
  const auto* computation = dynamic_cast<const Computation*>(largest.storage.get());
  const bool shows_through = computation != nullptr && !computation->grain.empty() &&
                             largest.strides == row_major_strides(computation->shape);
  Shape grain = shows_through ? computation->grain : largest.strides;
  for (std::size_t axis = 0; axis < grain.size(); ++axis) {
    if (largest.box.size[axis] == 1) grain[axis] = 0;
  }
  return grain;
}

bool is_transposed(Shape grain) {
  std::erase(grain, 0);
  return !std::ranges::is_sorted(grain, std::greater());
}

void cut_for_computing(const Computation& computation, const View& view, std::int64_t most,
                       const ComputePart& compute) {
  ViewCutter(computation, most, compute).cut(view);
}

}  // namespace weightport
