#include "formats/pieces/box_tree.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/error.hpp"

namespace weightport {
namespace {

std::int64_t far_side(const Box& box, std::size_t axis) { return box.start[axis] + box.size[axis]; }

struct Halving {
  std::size_t axis = 0;
  std::int64_t at = 0;
  std::size_t boxes_in_fuller_half = 0;
};

// Nothing where every box holds the part's first element.
std::optional<Halving> best_halving(const Box& part, const std::vector<const Box*>& inside) {
  std::optional<Halving> best;
  Shape starts;
  for (std::size_t axis = 0; axis < part.start.size(); ++axis) {
    starts.clear();
    for (const Box* box : inside) {
      if (box->start[axis] > part.start[axis]) starts.push_back(box->start[axis]);
    }
    if (starts.empty()) continue;
    const auto middle = starts.begin() + (std::ssize(starts) / 2);
    std::ranges::nth_element(starts, middle);
    const auto lower =
        std::ranges::count_if(inside, [&](const Box* box) { return box->start[axis] < *middle; });
    const auto upper =
        std::ranges::count_if(inside, [&](const Box* box) { return far_side(*box, axis) > *middle; });
    const auto fuller = static_cast<std::size_t>(std::max(lower, upper));
    if (!best || fuller < best->boxes_in_fuller_half) best = Halving{axis, *middle, fuller};
  }
  return best;
}

[[noreturn]] void fail_gap(const Shape& element) {
  fail(Failure::damaged, "its pieces leave a gap: none holds the element {}", shape_text(element));
}

void require_filled(const Box& part, const Box& box) {
  for (std::size_t axis = 0; axis < part.start.size(); ++axis) {
    if (box.start[axis] > part.start[axis]) fail_gap(part.start);
    if (far_side(box, axis) >= far_side(part, axis)) continue;
    Shape element = part.start;
    element[axis] = far_side(box, axis);
    fail_gap(element);
  }
}

}  // namespace

BoxTree::BoxTree(const Shape& shape, std::span<const Box> boxes) {
  std::vector<const Box*> all;
  all.reserve(boxes.size());
  for (const Box& box : boxes) all.push_back(&box);
  // A grid takes one step for each box and level. Only boxes that straddle the cuts take more.
  std::uint64_t steps_left = 10'000 + (8 * boxes.size() * std::bit_width(boxes.size()));
  grow({Shape(shape.size()), shape}, std::move(all), boxes.data(), steps_left);
}

void BoxTree::grow(const Box& part, std::vector<const Box*> inside, const Box* first,
                   std::uint64_t& steps_left) {
  if (inside.empty()) fail_gap(part.start);
  if (inside.size() > steps_left) fail(Failure::limit, "its pieces are cut too irregularly to be checked");
  steps_left -= inside.size();
  if (inside.size() == 1) {
    require_filled(part, *inside.front());
    branches_.push_back({.cut_or_box = inside.front() - first});
    return;
  }
  const std::optional<Halving> halving = best_halving(part, inside);
  if (!halving)
    fail(Failure::damaged, "its pieces overlap: several hold the element {}", shape_text(part.start));
  const std::size_t axis = halving->axis;
  const std::int64_t cut = halving->at;
  const std::size_t self = branches_.size();
  branches_.push_back({.cut_or_box = cut, .axis = static_cast<std::uint32_t>(axis)});

  std::vector<const Box*> lower;
  std::ranges::copy_if(inside, std::back_inserter(lower),
                       [&](const Box* box) { return box->start[axis] < cut; });
  std::erase_if(inside, [&](const Box* box) { return far_side(*box, axis) <= cut; });
  Box half = part;
  half.size[axis] = cut - part.start[axis];
  grow(half, std::move(lower), first, steps_left);
  branches_[self].upper = static_cast<std::uint32_t>(branches_.size());
  half.start[axis] = cut;
  half.size[axis] = far_side(part, axis) - cut;
  grow(half, std::move(inside), first, steps_left);
}

std::vector<std::size_t> BoxTree::boxes_in(const Box& box) const {
  std::vector<std::size_t> found;
  collect(0, box, found);
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

void BoxTree::collect(std::size_t branch, const Box& box, std::vector<std::size_t>& found) const {
  const auto& [cut_or_box, axis, upper] = branches_[branch];
  if (upper == 0) {
    found.push_back(static_cast<std::size_t>(cut_or_box));
    return;
  }
  if (box.start[axis] < cut_or_box) collect(branch + 1, box, found);
  if (far_side(box, axis) > cut_or_box) collect(upper, box, found);
}

}  // namespace weightport
