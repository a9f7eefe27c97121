#pragma once

#include <string>

#include "formats/tree/graph.hpp"
#include "formats/weights.hpp"

namespace weightport {

// The tensors anywhere inside a value, inert objects included.
std::uint64_t count_tensors(Graph& graph, Value value);

// Whether a tensor that was not taken as a weight is anywhere inside a value. What one call has looked into
// counts for nothing in the next.
bool hides_tensor(Graph& graph, Value value);

// A small value as JSON; null if it is large, or JSON cannot say it.
Json small_plain_value(Graph& graph, Value value);

// Reports what is not among the weights, and keeps the values that are small and plain.
class LeftOutReport {
 public:
  LeftOutReport(Graph& graph, Weights& weights) : graph_(&graph), weights_(&weights) {}

  void add(std::string_view name, Value value);

 private:
  Graph* graph_;
  Weights* weights_;
  std::size_t room_for_values_ = 100'000;
};

}  // namespace weightport
