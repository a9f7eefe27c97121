// Our own pickle interpreter. It imports nothing and calls nothing.
#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "formats/bytes/cursor.hpp"
#include "formats/tree/graph.hpp"

namespace weightport {

// Its contents live in the graph.
struct Pickle {
  Value root;
  std::set<std::string_view> globals;
  std::vector<Value> persistent_ids;
};

// Reads one pickle, and leaves the cursor after it. Long strings and bytes stay in the file.
Pickle unpickle(Graph& graph, Cursor& cursor);

}  // namespace weightport
