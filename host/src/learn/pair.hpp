// What is known of two checkpoints that hold the same weights. Each step of learning adds to it.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "tensor/tensor.hpp"

namespace weightport::learning {

// The first checkpoint's layout is the recipe's hub.
inline constexpr std::size_t hub = 0;
inline constexpr std::size_t port = 1;

template <class T>
using BySide = std::array<T, 2>;

// No reordering changes it, and those of a tensor's parts add up to its own.
struct Fingerprint {
  std::uint64_t sum = 0;
  std::int64_t count = 0;
  DType dtype = DType::f32;

  auto operator<=>(const Fingerprint&) const = default;
};

enum class Fate : std::uint8_t { open, linked, tied, unexplained };

struct Item {
  std::string name;  // as a recipe sees it
  const Tensor* source = nullptr;
  Tensor stored;
  Fingerprint print;
  bool is_uniform = false;  // all its elements are the same
  Fate fate = Fate::open;
  std::string detail;  // the name that it is tied to, or why it is unexplained
};

using Items = std::vector<Item*>;

// A new order along one axis: its halves swapped, or each run of rows * columns read as a transposed grid.
struct Reordering {
  enum class Kind : std::uint8_t { none, halves, grid };

  Kind kind = Kind::none;
  std::size_t axis = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

// How the hub's elements reach their places in the port: a reordering, then a permutation.
struct Arrangement {
  enum class Reshape : std::uint8_t { never, after, before };

  Reordering reordering;
  Shape axes;
  Reshape reshape = Reshape::never;
};

// Tensors that hold the same values. One side has just one.
struct Link {
  BySide<Items> items;
  Shape shape;  // of the whole, with the hub's axes
  std::size_t axis = 0;
  Shape lengths;                          // of the parts along that axis; none for a rename
  std::vector<Arrangement> arrangements;  // all that the values allow, and in the end the chosen one first
  std::string guess;                      // what settled it, if its values did not

  bool is_split() const { return items[port].size() > 1; }
  // The shape that is moved into the port's tensor number `part`.
  Shape moved_shape(std::size_t part) const {
    Shape moved = shape;
    if (is_split()) moved[axis] = lengths[part];
    return moved;
  }
};

// Something that the pair cannot tell.
struct Doubt {
  std::string name;
  std::string reason;
};

struct Pair {
  BySide<std::vector<Item>> items;  // in the order of their files
  std::vector<Link> links;
  std::vector<Doubt> doubts;

  Items open_items(std::size_t side) {
    Items found;
    for (Item& item : items[side]) {
      if (item.fate == Fate::open) found.push_back(&item);
    }
    return found;
  }
};

}  // namespace weightport::learning
