// What a recipe's configuration row takes from the tensors.
#pragma once

#include <optional>
#include <string>
#include <vector>
#include <weightport/sdk/config_table.hpp>

#include "recipe/rules.hpp"

namespace weightport::sdk::recipe {

inline constexpr size_t longest_table = 256;

struct Fact {
  enum Kind : uint8_t { size, count, variant, source };
  Kind kind;
  std::string text;
};

struct RowFacts {
  std::optional<Fact> value{};
  std::string each{};          // an index: the value is a list, with the fact for each of its values
  Json otherwise{};            // for a size that no tensor tells
  std::optional<Fact> step{};  // a stated size may exceed the tensors' by less than this
  std::vector<Fact> ratio{};   // two sizes
  std::vector<Fact> by{};      // by which the row's `value` and `assumed` are looked up
};

Dim read_row_size(const Json& json, const RuleReader& rules);

// `row` has the fields that need no model.
RowFacts read_facts(Fields& fields, const RuleReader& rules, const ConfigRow& row);

// Gives one of the table's rows its `value` and `assumed` for this model.
void apply_facts(const RowFacts& facts, const ConfigTable& table, const Input& input, const Model& model,
                 ConfigRow& row);

std::optional<int64_t> size_if_told(const Model& model, const Dim& size);

}  // namespace weightport::sdk::recipe
