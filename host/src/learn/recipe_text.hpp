#pragma once

#include "learn/head_size.hpp"
#include "learn/table_text.hpp"

namespace weightport::learning {

struct LayoutFacts {
  std::string name;
  std::string extension;
  std::string wrapper;  // the key that the weights stand under in a PyTorch file, if any
  std::optional<HeadSizeCheck> head_size;
};

// The whole recipe, with marks for each layout. What the marks cannot tell apart is added to the doubts.
std::string recipe_text(const std::string& family, const BySide<LayoutFacts>& layouts, Pair& pair,
                        const std::vector<Rule>& rules, const TableText& table);

}  // namespace weightport::learning
