#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>
#include <weightport/sdk/rules.hpp>
#include <weightport/sdk/tensor.hpp>

#include "tables/pattern.hpp"

namespace weightport::sdk::detail {

// One tensor on one side of a rule.
struct Piece {
  std::optional<Pattern> name;  // none for a part of zeros
  std::vector<Dims> shapes;     // before each move, and last as it is stored
};

// What a rule says of its one tensor, or of either the weight or the bias where its names end in ".*".
struct Member {
  std::array<std::vector<Piece>, 2> pieces;  // by Side
  std::vector<Move> moves;
  std::optional<size_t> parts_axis;
};

struct Stacking {
  Side side = hub_side;  // whose names lack the index
  size_t index = 0;
  Dim count{};
};

// A statement that holds together, with its patterns parsed and every piece's shape worked out.
struct CheckedRule {
  Statement statement;
  std::vector<std::string> indices{};  // outermost first
  Shape first_values{};                // by index: 1 for one that a name or a symbol has as {n>0} or {n-1}
  std::vector<Member> members{};
  std::optional<Pattern> fill_like{};
  bool has_rest = false;
  std::optional<Stacking> stacking{};  // the statement's shape is then that of one slice

  bool is_one_sided() const;
  bool holds_at(const Place& place) const;
  bool is_stacked_on(Side side) const { return stacking && stacking->side == side; }
};

using Table = std::vector<CheckedRule>;

// "the rule for 'norm.*'"
std::string rule_name(const Statement& statement);

CheckedRule checked_rule(const Statement& stated);
Table checked_table(const Rules& rules);

}  // namespace weightport::sdk::detail
