// Our own pickle interpreter. It imports nothing and calls nothing.
#pragma once

#include <functional>
#include <set>
#include <string>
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

// Its globals, as text that can be shown.
std::vector<std::string> python_names(const Pickle& pickle);

// Gives what a persistent id stands for.
using ResolveId = std::function<Value(Value id)>;

// Reads one pickle, and leaves the cursor after it. Long strings and bytes stay in the file.
Pickle unpickle(Graph& graph, Cursor& cursor, const ResolveId& resolve = {});

}  // namespace weightport
