#include "tables/checked_rule.hpp"

#include "tables/sizes.hpp"

namespace weightport::sdk::detail {

bool CheckedRule::is_one_sided() const {
  return statement.names[hub_side].empty() || statement.names[layout_side].empty();
}

bool CheckedRule::holds_at(const Place& place) const {
  // A stack's name lacks an index, which is then -1.
  return std::ranges::equal(place.indices, first_values,
                            [](int64_t value, int64_t first) { return value < 0 || value >= first; });
}

namespace {

bool is_open(const Dim& dim) { return dim.form().terms.empty(); }

Dims shape_after(const Move& move, const Dims& shape) {
  if (move.kind == Move::reshape) {
    if (!shape.checked() || !move.shape.checked()) misuse("a reshape needs the shapes before and after it");
    for (const Dims* dims : {&shape, &move.shape}) {
      if (std::count_if(dims->axes().begin(), dims->axes().end(), is_open) > 1) {
        misuse("a reshape can leave only one size open");
      }
    }
    return move.shape;
  }
  if (move.kind == Move::permute && !is_permutation(move.axes)) misuse(move.axes, " is not a permutation");
  if (move.kind != Move::permute || !shape.checked()) return shape;
  if (move.axes.size() != shape.axes().size()) misuse(move.axes, " does not fit the rank of the shape");
  return Dims(permuted(shape.axes(), move.axes));
}

Dims shape_of_part(const Statement& statement, size_t part, size_t parts) {
  if (parts == 1 || !statement.shape.checked()) return statement.shape;
  std::vector<Dim> axes = statement.shape.axes();
  if (statement.axis >= axes.size()) misuse("the shape has no axis ", statement.axis);
  Dim& cut = axes[statement.axis];
  cut = statement.sizes.empty() ? cut / static_cast<int64_t>(parts) : statement.sizes[part];
  return Dims(std::move(axes));
}

Member member_of(const Statement& statement, std::vector<std::string>& indices) {
  Member out{.pieces = {}, .moves = statement.moves, .parts_axis = statement.parts_axis};
  for (const Side side : {hub_side, layout_side}) {
    const std::vector<std::string>& names = statement.names[side];
    for (size_t i = 0; i < names.size(); ++i) {
      Piece piece{std::nullopt, {shape_of_part(statement, i, names.size())}};
      if (names[i] != zeros) piece.name.emplace(names[i], indices);
      if (side == layout_side) {
        for (const Move& move : statement.moves)
          piece.shapes.push_back(shape_after(move, piece.shapes.back()));
      }
      out.pieces[side].push_back(std::move(piece));
    }
  }
  return out;
}

// The statement with each final "*" spelt out.
Statement spelt_as(Statement statement, std::string_view parameter) {
  for (std::vector<std::string>& names : statement.names) {
    for (std::string& name : names) {
      if (name == zeros) continue;
      if (!name.ends_with(".*")) misuse("either all of its names end in '.*' or none does");
      name.replace(name.size() - 1, 1, parameter);
    }
  }
  return statement;
}

// A bias lies along axis 0 of the hub's weight, and follows whatever happens to that axis.
Statement bias_of(const Statement& layer) {
  Statement bias = spelt_as(layer, "bias");
  if (layer.shape.checked() && layer.shape.axes().empty()) misuse("a weight cannot be a scalar");
  bias.shape = Dims{layer.shape.checked() ? layer.shape.axes().front() : Dim()};
  bias.moves.clear();
  if (layer.parts_axis != size_t{0}) bias.parts_axis.reset();
  bool is_clear = layer.axis == 0;
  bool was_permuted = false;
  for (const Move& move : layer.moves) {
    was_permuted |= move.kind == Move::permute;
    is_clear &= move.kind == Move::permute || (move.kind == Move::swap_halves && !was_permuted);
    if (move.kind == Move::swap_halves) bias.moves.push_back(move);
  }
  if (!is_clear) misuse("it leaves open what becomes of the bias; give the weight and the bias a rule each");
  return bias;
}

void check_parts(const Statement& statement) {
  const size_t parts = std::max(statement.names[hub_side].size(), statement.names[layout_side].size());
  if (parts == 0) misuse("it has no name");
  if (parts == 1 && (statement.axis != 0 || !statement.sizes.empty())) {
    misuse("only a split or a join has an axis and sizes");
  }
  if (!statement.sizes.empty() && statement.sizes.size() != parts) misuse("it needs one size for each part");
  if (std::any_of(statement.sizes.begin(), statement.sizes.end(), is_open))
    misuse("a part's size cannot be left open");
  for (const std::vector<std::string>& names : statement.names) {
    const auto stored = [](const std::string& name) { return name != zeros; };
    if (!names.empty() && std::none_of(names.begin(), names.end(), stored))
      misuse("it has only zeros on one side");
    if (names.empty() && !statement.optional) misuse("it has no name on one side");
    for (const std::string& name : names) {
      if (stored(name) && std::count(names.begin(), names.end(), name) > 1)
        misuse(quote(name), " stands twice");
    }
  }
}

// What only some kinds of rule can have.
void check_modifiers(const CheckedRule& rule) {
  constexpr size_t most_moves = 16;
  const Statement& statement = rule.statement;
  if (statement.moves.size() > most_moves) misuse("it has more than ", most_moves, " moves");
  if (rule.is_one_sided() && !statement.moves.empty()) misuse("a tensor that is dropped cannot be moved");
  if (statement.never_written && (!rule.is_one_sided() || statement.fill)) {
    misuse("only a tensor that is dropped, and not filled, can be never written");
  }
  if (statement.parts_axis && statement.shape.checked() &&
      *statement.parts_axis >= statement.shape.axes().size()) {
    misuse("the shape has no axis ", *statement.parts_axis, " for parts to join on");
  }
}

// Leaves the statement with the shape of one slice.
Stacking take_stack_axis(Statement& statement) {
  const auto& [hub, layout] = statement.names;
  if (std::min(hub.size(), layout.size()) != 1) misuse("a stack needs just one name on one side");
  if (statement.fill || statement.parts_axis ||
      std::ranges::count(hub, zeros) + std::ranges::count(layout, zeros) > 0) {
    misuse("a stack cannot be filled, have a part of zeros, or come in model-parallel parts");
  }
  if (!statement.shape.checked()) return {};
  const std::vector<Dim> axes = statement.shape.axes();
  if (axes.empty()) misuse("the shape of a stack starts with the number of its tensors");
  statement.shape = Dims(std::vector(axes.begin() + 1, axes.end()));
  return {.count = axes.front()};
}

void find_stacked_index(const CheckedRule& rule, Stacking& stacking) {
  for (const Side side : {hub_side, layout_side}) {
    for (size_t i = 0; i < rule.indices.size(); ++i) {
      if (rule.members.front().pieces[side].front().name.value().uses(i)) continue;
      stacking.side = side;
      stacking.index = i;
      return;
    }
  }
  misuse("the names of one side of a stack must lack an index of the other's");
}

// Each side's names must tell all that the other's need.
void check_placeholders(CheckedRule& rule) {
  constexpr size_t most_indices = 8;
  if (rule.indices.size() > most_indices) misuse("it has more than ", most_indices, " indices");
  std::optional<bool> has_rest;
  for (const Side side : {hub_side, layout_side}) {
    for (const Piece& piece : rule.members.front().pieces[side]) {
      if (!piece.name) continue;
      for (size_t i = 0; i < rule.indices.size(); ++i) {
        const bool is_stacked = rule.is_stacked_on(side) && rule.stacking->index == i;
        if (piece.name->uses(i) != is_stacked) continue;
        misuse("each of its names", is_stacked ? " on one side must lack" : " needs", " the index {",
               rule.indices[i], "}");
      }
      if (!has_rest) has_rest = piece.name->has_rest();
      if (*has_rest != piece.name->has_rest()) misuse("either all of its names end in {...} or none does");
    }
  }
  rule.has_rest = has_rest.value_or(false);
}

void check_fill(CheckedRule& rule, const Fill& fill) {
  const Statement& statement = rule.statement;
  const std::vector<Dim>& axes = statement.shape.axes();
  if (!statement.shape.checked() || std::any_of(axes.begin(), axes.end(), is_open) || rule.has_rest) {
    misuse("a fill needs a whole name and a whole shape");
  }
  if (fill.dtype.empty() == fill.like.empty()) misuse("a fill needs either 'dtype' or 'like'");
  if (!std::isfinite(fill.value)) misuse("a fill needs a finite value");
  if (fill.like.empty()) return;
  std::vector<std::string> indices = rule.indices;
  rule.fill_like.emplace(statement.hub_prefix + fill.like, indices);
  if (indices != rule.indices) misuse("'like' has an index that the rule lacks");
}

void start_late_enough_for(const Pattern& pattern, CheckedRule& rule) {
  for (size_t i = 0; i < rule.indices.size(); ++i) {
    rule.first_values[i] = std::max(rule.first_values[i], pattern.first_value(i));
    if (rule.first_values[i] > 0 && rule.stacking && rule.stacking->index == i) {
      misuse("a stack cannot leave out the first values of {", rule.indices[i], "}");
    }
  }
}

// A symbol such as C{s} takes its index from the rule.
void check_symbols(CheckedRule& rule) {
  const Statement& statement = rule.statement;
  std::vector<Dim> dims = statement.sizes;
  if (rule.stacking) dims.push_back(rule.stacking->count);
  dims.insert(dims.end(), statement.shape.axes().begin(), statement.shape.axes().end());
  for (const Move& move : statement.moves)
    dims.insert(dims.end(), move.shape.axes().begin(), move.shape.axes().end());
  for (const Dim& dim : dims) {
    for (const Term& term : dim.form().terms) {
      for (const std::string& symbol : term.symbols) {
        if (symbol.ends_with(last_value)) continue;
        std::vector<std::string> indices = rule.indices;
        const Pattern pattern(symbol, indices);
        if (indices != rule.indices) misuse(quote(symbol), " has an index that the rule lacks");
        start_late_enough_for(pattern, rule);
      }
    }
  }
}

}  // namespace

std::string rule_name(const Statement& statement) {
  const std::vector<std::string>& names =
      statement.names[statement.names[hub_side].empty() ? layout_side : hub_side];
  return "the rule for " + quote(names.empty() ? "" : names.front());
}

CheckedRule checked_rule(const Statement& stated) {
  check_parts(stated);
  CheckedRule rule{stated};
  if (stated.stacks) rule.stacking = take_stack_axis(rule.statement);
  const Statement& statement = rule.statement;
  check_modifiers(rule);
  const auto is_layer = [](const std::vector<std::string>& names) {
    return std::any_of(names.begin(), names.end(),
                       [](const std::string& name) { return name.ends_with(".*"); });
  };
  if (is_layer(statement.names[hub_side]) || is_layer(statement.names[layout_side])) {
    rule.members.push_back(member_of(spelt_as(statement, "weight"), rule.indices));
    rule.members.push_back(member_of(bias_of(statement), rule.indices));
  } else {
    rule.members.push_back(member_of(statement, rule.indices));
  }
  if (rule.stacking) find_stacked_index(rule, *rule.stacking);
  check_placeholders(rule);
  rule.first_values.resize(rule.indices.size());
  for (const std::vector<Piece>& pieces : rule.members.front().pieces) {
    for (const Piece& piece : pieces) {
      if (piece.name) start_late_enough_for(*piece.name, rule);
    }
  }
  check_symbols(rule);
  if (statement.fill) check_fill(rule, *statement.fill);
  return rule;
}

Table checked_table(const Rules& rules) {
  Table table;
  for (const Statement& statement : rules.statements()) {
    try {
      table.push_back(checked_rule(statement));
    } catch (const std::logic_error& error) {
      misuse(rule_name(statement), ": ", error.what());
    }
  }
  return table;
}

}  // namespace weightport::sdk::detail
