#include "learn/moves.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "learn/arrangements.hpp"

namespace weightport::learning {
namespace {

Share scaled(Share share, std::int64_t factor, std::int64_t divisor) {
  const std::int64_t common = std::gcd(share.factor * factor, share.divisor * divisor);
  return {share.axis, share.factor * factor / common, share.divisor * divisor / common};
}

// Follows a tensor's shape from step to step.
class MoveList {
 public:
  explicit MoveList(const Shape& shape) : sizes_(shape) {
    moves_.pinned.resize(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shares_.push_back({axis});
  }

  // The axis is that many equal parts in every model.
  void set_parts(std::size_t axis, std::int64_t count) {
    joined_ = {axis};
    parts_ = count;
  }

  const Moves& moves() const { return moves_; }

  Shape identity(std::size_t more = 0) const {
    Shape axes(sizes_.size() + more);
    std::iota(axes.begin(), axes.end(), 0);
    return axes;
  }

  void permute(const Shape& axes) {
    if (axes == identity()) return;
    // Nothing shows where each of them went.
    if (std::ranges::count(sizes_, 1) > 1) pin_units();
    moves_.steps.push_back({.kind = Move::Kind::permute, .axes = axes});
    sizes_ = permuted(sizes_, axes);
    shares_ = permuted(shares_, axes);
  }

  void swap_halves(std::size_t axis) {
    Shape to_front = identity();
    std::swap(to_front.front(), to_front[axis]);
    permute(to_front);
    moves_.steps.push_back({.kind = Move::Kind::swap_halves});
    permute(to_front);
  }

  void regroup(const Reordering& grid) {
    const std::int64_t head = grid.rows * grid.columns;
    std::vector<Share> heads = shares_;
    heads[grid.axis] = scaled(heads[grid.axis], 1, head);
    heads.insert(heads.begin() + static_cast<std::ptrdiff_t>(grid.axis) + 1,
                 {Share{.factor = grid.rows}, Share{.factor = grid.columns}});
    Shape axes = identity(2);
    std::swap(axes[grid.axis + 1], axes[grid.axis + 2]);
    moves_.steps.push_back({.kind = Move::Kind::reshape, .shape = heads});
    moves_.steps.push_back({.kind = Move::Kind::permute, .axes = axes});
    moves_.steps.push_back({.kind = Move::Kind::reshape, .shape = shares_});
    moves_.assumption =
        text_of("is reordered within heads of {}, which is wrong for any other head size", head);
  }

  // Of the axes that become one, or that one becomes, only the outermost may vary.
  void reshape(const Shape& to) {
    pin_units();
    std::vector<Share> result(to.size());
    for (std::size_t i = 0, j = 0;; ++i, ++j) {
      while (i < sizes_.size() && sizes_[i] == 1) ++i;
      while (j < to.size() && to[j] == 1) ++j;
      if (i == sizes_.size() || j == to.size()) break;
      // Stacked parts keep their number and vary in size.
      if (shares_[i] == joined_ && to[j] == parts_ && sizes_[i] > parts_) {
        result[j].factor = parts_;
        shares_[i].divisor = parts_;
        sizes_[i] /= parts_;
        for (++j; to[j] == 1;) ++j;
      }
      const std::size_t outer = j;
      result[outer] = scaled(shares_[i], to[j], sizes_[i]);
      for (std::int64_t ours = sizes_[i], theirs = to[j]; ours != theirs;) {
        if (ours < theirs) {
          pin(++i);
          ours *= sizes_[i];
        } else {
          ++j;
          result[j].factor = to[j];
          theirs *= to[j];
        }
        if (moves_.assumption.empty())
          moves_.assumption = "is reshaped with inner sizes that are taken to be the same in every model";
      }
    }
    moves_.steps.push_back({.kind = Move::Kind::reshape, .shape = result});
    sizes_ = to;
    shares_ = std::move(result);
  }

 private:
  void pin(std::size_t axis) {
    if (const Share& share = shares_[axis]; share.axis)
      moves_.pinned[*share.axis] = sizes_[axis] * share.divisor / share.factor;
  }

  void pin_units() {
    for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
      if (sizes_[axis] == 1) pin(axis);
    }
  }

  Shape sizes_;
  std::vector<Share> shares_;
  Moves moves_;
  Share joined_;
  std::int64_t parts_ = 0;
};

}  // namespace

bool Moves::reshapes() const { return std::ranges::count(steps, Move::Kind::reshape, &Move::kind) > 0; }

Moves moves_of(const Link& link, const Arrangement& arrangement, std::size_t part) {
  const auto& [reordering, axes, reshape] = arrangement;
  const Shape from = link.moved_shape(part);
  const Shape& to = link.items[port][part]->stored.shape;
  const bool swaps = reordering.kind == Reordering::Kind::halves;
  const bool swaps_late = swaps && reordering.axis != 0 && reshape != Arrangement::Reshape::before &&
                          std::cmp_equal(axes.front(), reordering.axis);
  MoveList list(from);
  if (link.items[hub].size() > 1 && std::ranges::min(link.lengths) == std::ranges::max(link.lengths))
    list.set_parts(link.axis, std::ssize(link.lengths));
  if (reordering.kind == Reordering::Kind::grid) list.regroup(reordering);
  if (swaps && !swaps_late) list.swap_halves(reordering.axis);
  if (reshape == Arrangement::Reshape::before) list.reshape(permuted_view(arrangement, from, to));
  list.permute(axes);
  if (swaps_late) list.swap_halves(0);
  if (reshape == Arrangement::Reshape::after) list.reshape(to);
  return list.moves();
}

}  // namespace weightport::learning
