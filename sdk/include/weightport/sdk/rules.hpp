// A rule table: how one layout differs from the hub layout, stated once and run in either direction.
// Hub names come first, and shapes are the hub's. docs/rules.md has the name patterns.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/dim.hpp>

namespace weightport::sdk {

// Stands for a name in a split or join: a part that is all zeros and is not stored. Taking it away again
// checks that it is zero.
inline constexpr const char* zeros = "{zeros}";

// The constant that stands in for a tensor which the input lacks.
struct Fill {
  std::string dtype{};
  std::string like{};  // instead of `dtype`: the hub tensor whose dtype it takes
  double value = 0;
};

// Whether each variant is on.
using Variants = std::map<std::string, bool>;

// What the plugin knows of an input, where names and shapes cannot tell a table.
struct Given {
  Variants variants{};
  std::map<std::string, int64_t> sizes{};  // by symbol
};

namespace detail {

enum Side : uint8_t { hub_side, layout_side };

struct Move {
  enum Kind : uint8_t { permute, reshape, swap_halves };
  Kind kind;
  std::vector<int64_t> axes{};
  Dims shape{};
};

// A rule as its author wrote it.
struct Statement {
  std::array<std::vector<std::string>, 2> names;  // by Side
  Dims shape{};
  std::string reason{};
  std::string hub_prefix{};
  Variants conditions{};
  std::vector<Move> moves{};
  size_t axis = 0;
  std::vector<Dim> sizes{};
  bool optional = false;
  std::optional<Fill> fill{};
  bool never_written = false;
  std::optional<size_t> parts_axis{};
  bool stacks = false;
};

}  // namespace detail

// A rule that was just added to a table. Moves happen in the order given, on the way from the hub, after
// any split or join.
class Rule {
 public:
  explicit Rule(detail::Statement& statement) : statement_(&statement) {}

  Rule& permute(std::vector<int64_t> axes);
  Rule& transpose() { return permute({1, 0}); }
  Rule& reshape(Dims shape) { return move({.kind = detail::Move::reshape, .shape = std::move(shape)}); }
  Rule& swap_halves() { return move({.kind = detail::Move::swap_halves}); }  // of axis 0

  // For a split or join: its axis, 0 by default, and the parts' sizes where they are not equal.
  Rule& axis(size_t axis);
  Rule& sizes(std::vector<Dim> sizes);

  // The rule's tensors may be absent, all together, from the model or from any block.
  Rule& optional();

  // Optional, and made from a constant where it is absent. The user is told so, with the rule's reason.
  Rule& fill(Fill constant);

  // Why something is filled in: by `fill`, or as a part of `zeros`.
  Rule& because(std::string reason);

  // For `drop` and `extra`: dropped even on the way to its own layout.
  Rule& never_written();

  // Model-parallel parts of the hub's tensor join on this axis. Without it, each part holds the whole.
  Rule& parts_axis(size_t axis);

 private:
  Rule& move(detail::Move move);

  detail::Statement* statement_;
};

// A handle on a table: copies, and the views that `under`, `when` and `unless` give, add to the same one.
class Rules {
 public:
  using Names = std::vector<std::string>;

  Rule rename(const std::string& hub, const std::string& layout, Dims shape = {}) const;

  // The same name in both layouts. With a final {...}, a whole subtree passes through.
  Rule keep(const std::string& name, Dims shape = {}) const { return rename(name, name, std::move(shape)); }

  // `shape` is that of the whole, in both.
  Rule split(const std::string& hub, Names layout, Dims shape = {}) const;
  Rule join(Names hub, const std::string& layout, Dims shape = {}) const;

  // The names of one side lack an index of the other's, and hold those tensors along a new axis 0:
  // stack({"experts.{e}.w"}, {"experts.w"}, {E, F, D}). `shape` starts with their number. Several names on
  // one side are a split or a join of each, and moves and axes are those of each too.
  Rule stack(Names hub, Names layout, Dims shape = {}) const;

  // A tensor that only the hub has, and one that only the layout has. Either may be absent, and is dropped
  // and reported on the way to the other side.
  Rule drop(const std::string& hub, std::string reason, Dims shape = {}) const;
  Rule extra(const std::string& layout, std::string reason, Dims shape = {}) const;

  // A sub-table whose names get these prefixes.
  [[nodiscard]] Rules under(const std::string& hub, const std::string& layout) const;

  // A sub-table that holds only with a variant on, or off. A variant is on if that accounts for more of
  // the input's names than leaving it off.
  [[nodiscard]] Rules when(const std::string& variant) const { return given(variant, true); }
  [[nodiscard]] Rules unless(const std::string& variant) const { return given(variant, false); }

  // The SDK's own.
  const std::deque<detail::Statement>& statements() const { return *statements_; }

 private:
  Rules given(const std::string& variant, bool on) const;
  Rule add(Names hub, Names layout, Dims shape) const;

  // A deque, because each Rule points into it.
  std::shared_ptr<std::deque<detail::Statement>> statements_ =
      std::make_shared<std::deque<detail::Statement>>();
  std::array<std::string, 2> prefixes_;
  Variants conditions_;
};

}  // namespace weightport::sdk
