#pragma once

#include <map>

#include "learn/moves.hpp"

namespace weightport::learning {

// A symbol times a fraction, or without one the number `factor`.
struct Term {
  std::string symbol;
  std::int64_t factor = 1;
  std::int64_t divisor = 1;

  bool operator==(const Term&) const = default;
};

// A sum. An empty one is any size.
using Size = std::vector<Term>;

// One rule of the recipe, with the links that it stands for. One that drops has names on one side, and no
// links.
struct Rule {
  BySide<std::vector<std::string>> names;
  std::vector<std::string> indices;    // the outermost first
  std::map<Shape, const Link*> links;  // by the values of the indices
  bool is_everywhere = true;           // in the pair, every block has it
  bool is_optional = false;
  Moves moves;
  std::vector<Size> shape;
  std::vector<Size> parts;  // one for each, if it is a split or a join

  const Link& first() const { return *links.begin()->second; }
  const std::string& name() const { return names[hub].front(); }
};

}  // namespace weightport::learning
