// A recipe's configuration: a column in each layout, and the rows.
#pragma once

#include <string>
#include <vector>
#include <weightport/sdk/config_table.hpp>

#include "recipe/facts.hpp"

namespace weightport::sdk::recipe {

struct Configuration {
  ConfigTable table{};
  std::vector<RowFacts> facts{};  // by row
};

// `json` is null for a layout that keeps no configuration.
ConfigColumn read_column(const std::string& layout, const Json* json);

// The columns must be there already. `rules` has read every table, and so knows what a row may name.
void read_rows(const Json::array_t& rows, const RuleReader& rules, Configuration& configuration);

// With what this model tells of each row.
ConfigTable table_for(const Configuration& configuration, const Input& input, const Model& model);

}  // namespace weightport::sdk::recipe
