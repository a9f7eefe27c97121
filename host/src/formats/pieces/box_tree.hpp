#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/mosaic.hpp"

namespace weightport {

// Cuts a shape in two, again and again, until each part lies in one box. That proves that the boxes cover it
// exactly, and then finds the few that meet a tile among however many there are.
class BoxTree {
 public:
  // The boxes lie within the shape, and none is empty. Throws Failure::damaged at a gap or an overlap.
  BoxTree(const Shape& shape, std::span<const Box> boxes);

  // The numbers of the boxes that meet this one, in order.
  std::vector<std::size_t> boxes_in(const Box& box) const;

 private:
  // The lower half follows its branch. A leaf has no upper half.
  struct Branch {
    std::int64_t cut_or_box = 0;
    std::uint32_t axis = 0;
    std::uint32_t upper = 0;
  };

  void grow(const Box& part, std::vector<const Box*> inside, const Box* first, std::uint64_t& steps_left);
  void collect(std::size_t branch, const Box& box, std::vector<std::size_t>& found) const;

  std::vector<Branch> branches_;
};

}  // namespace weightport
