// The names that a layout's files may have beside those of its rules: tied ones, and those without a prefix.
#pragma once

#include <map>
#include <string>
#include <vector>
#include <weightport/sdk/tables.hpp>

#include "tables/checked_rule.hpp"

namespace weightport::sdk::detail {

// If no name has the prefix, gives it to each that is neither tied nor in a rule as it stands.
void restore_prefix(Tensors& tensors, const std::string& prefix, const Table& table, Side side,
                    const std::vector<Tie>& ties);

// The input's own copies of tied tensors, by the input's name of what they repeat.
using Copies = std::map<std::string, Tensor>;

Copies remove_ties(Tensors& tensors, const std::vector<Tie>& ties, const Input& input);
void add_ties(Plan& plan, const std::vector<Tie>& ties, const Copies& copies);

}  // namespace weightport::sdk::detail
