// What Python's calls would make. Known constructors give containers and tensors; all else is inert.
#pragma once

#include "formats/tree/graph.hpp"

namespace weightport {

// "c" for "a.b.c".
inline std::string_view unqualified(std::string_view name) { return name.substr(name.rfind('.') + 1); }

Value result_of_call(Graph& graph, Value callable, Value arguments);

// An unknown object that receives items is taken for a subclass of list or dict.
void append_items(Graph& graph, Node& node, std::span<const Value> items);
void set_items(Graph& graph, Node& node, std::span<const Value> keys_and_values);

void give_state(Graph& graph, Node& node, Value state);

// Turns an object with the attributes of a torch.nn.Module into the mapping that its state_dict() gives.
void recognise_module(Graph& graph, Node& node);

}  // namespace weightport
