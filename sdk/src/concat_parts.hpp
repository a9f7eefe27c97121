// A concat on axis 0 keeps a part that is only a tensor with a new leading axis as that tensor. Stacked
// experts then take half as many nodes.
#pragma once

#include <weightport/sdk/tensor.hpp>

namespace weightport::sdk::detail {

// One of a node's operands as the node was given it, with any such axis.
Tensor as_given_to(const Node& node, const std::shared_ptr<const Node>& operand);

// The length of that on a concat's axis.
int64_t length_in(const Node& concat, const Node& operand);

// With a new leading axis of length 1.
Tensor as_stack_of_one(const Tensor& tensor);

}  // namespace weightport::sdk::detail
