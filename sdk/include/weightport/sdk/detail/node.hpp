#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/refusal.hpp>

namespace weightport::sdk::detail {

// One operation of a plan's expression, with the dtype and shape of its result.
struct Node {
  std::string_view op;
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<std::shared_ptr<const Node>> operands;

  size_t terms = 1;  // the operations of the whole expression, as it is written out

  std::string name;           // source
  size_t axis = 0;            // slice, concat
  int64_t start = 0;          // slice
  std::vector<int64_t> axes;  // permute
  double value = 0;           // fill
  std::string reason;         // fill
  // Of one that computes: those of the JSON object beside `op` and the operands.
  std::shared_ptr<const Json> fields;
};

// An operand that is used twice is written twice, so a chain of such steps doubles at each.
std::shared_ptr<const Node> finished(Node node);

// As in docs/plans.md.
Json expression_json(const Node& node);
void append_expression(std::string& out, const Node& node);

// The sources and fills of an expression, from left to right.
std::vector<const Node*> leaves_of(const Node& node);
bool identical(const Node& a, const Node& b);
int64_t element_count(const std::vector<int64_t>& shape);

}  // namespace weightport::sdk::detail
