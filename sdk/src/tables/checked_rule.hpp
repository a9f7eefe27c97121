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

// A statement that holds together, with its patterns parsed and every piece's shape worked out.
struct CheckedRule {
  Statement statement;
  std::vector<std::string> indices{};  // outermost first
  std::vector<Member> members{};
  std::optional<Pattern> fill_like{};
  bool has_rest = false;

  bool is_one_sided() const;
};

using Table = std::vector<CheckedRule>;

CheckedRule checked_rule(const Statement& statement);
Table checked_table(const Rules& rules);

}  // namespace weightport::sdk::detail
