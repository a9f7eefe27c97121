// An arrangement as a recipe's moves, in terms that hold at other sizes.
#pragma once

#include <optional>

#include "learn/pair.hpp"

namespace weightport::learning {

// A share of one of the hub's axes, or without an axis the number `factor`.
struct Share {
  std::optional<std::size_t> axis;
  std::int64_t factor = 1;
  std::int64_t divisor = 1;

  bool operator==(const Share&) const = default;
};

struct Move {
  enum class Kind : std::uint8_t { permute, reshape, swap_halves };

  Kind kind = Kind::permute;
  Shape axes;
  std::vector<Share> shape;

  bool operator==(const Move&) const = default;
};

struct Moves {
  std::vector<Move> steps;
  Shape pinned;            // for each of the hub's axes, the only size for which the steps are known; or 0
  std::string assumption;  // a size in the steps that the tensors of some layout do not show

  bool operator==(const Moves&) const = default;
  bool reshapes() const;
};

Moves moves_of(const Link& link, const Arrangement& arrangement, std::size_t part);
inline Moves moves_of(const Link& link) { return moves_of(link, link.arrangements.front(), 0); }

}  // namespace weightport::learning
