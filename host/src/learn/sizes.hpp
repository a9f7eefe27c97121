// Gives the rules their shapes. One pair cannot show that two equal sizes must be equal, so sizes share a
// symbol only within a module, across the blocks of a regular stack, and where a split cannot do without.
#pragma once

#include <functional>

#include "learn/rule.hpp"

namespace weightport::learning {

void generalise_sizes(std::vector<Rule>& rules, std::vector<Doubt>& doubts);

Size times(Size size, std::int64_t factor, std::int64_t divisor = 1);
Size size_of_share(const Share& share, const Rule& rule);
bool has_equal_parts(const Rule& rule);

// "D+2*K"
using SymbolNames = std::function<std::string(const std::string& symbol)>;
std::string sum_text(const Size& size, const SymbolNames& name_of = std::identity());

}  // namespace weightport::learning
