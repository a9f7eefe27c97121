#pragma once

#include <string_view>

#include "learn/pair.hpp"

namespace weightport::learning {

// Two prefixes under which lie just the same links, such as "blocks.3." and "encoder.layer.3.".
struct Scope {
  BySide<std::string_view> prefixes;
  std::vector<BySide<std::string_view>> neighbours;  // the names in some of those links, without the prefixes
  BySide<Items> items;                               // those under the prefixes that were open

  bool is_root() const { return prefixes[hub].empty() && prefixes[port].empty(); }
};

// Those with open items on both sides, the innermost first and the root last.
std::vector<Scope> scopes_of(Pair& pair);

}  // namespace weightport::learning
