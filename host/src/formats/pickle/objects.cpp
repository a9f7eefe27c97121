#include "formats/pickle/objects.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "formats/pickle/numpy_arrays.hpp"

namespace weightport {
namespace {

void put(Graph& graph, Node& mapping, Value key, Value value) {
  graph.append(mapping, std::array{key, value});
}

// Each of these takes a call's arguments, and gives nothing where they are not as it expects.
using Constructor = std::optional<Value> (*)(Graph& graph, Value arguments);

// Python 2 passed an OrderedDict its items as pairs.
std::optional<Value> new_mapping(Graph& graph, Value arguments) {
  const Value mapping = graph.node(Node::Kind::mapping);
  const Value given = arguments[0];
  graph.spend(given.items().size());
  if (given.is_mapping()) {
    graph.append(*mapping.node(), given.items());
  } else {
    for (const Value pair : given.items()) put(graph, *mapping.node(), pair[0], pair[1]);
  }
  return mapping;
}

std::optional<Value> wrapped_mapping(Graph& /*graph*/, Value arguments) {
  return arguments[0].is_mapping() ? std::optional(arguments[0]) : std::nullopt;
}

std::optional<Value> wrapped_sequence(Graph& /*graph*/, Value arguments) {
  return arguments[0].is_sequence() ? std::optional(arguments[0]) : std::nullopt;
}

std::optional<Value> wrapped_tensor(Graph& /*graph*/, Value arguments) {
  return arguments[0].is_tensor() ? std::optional(arguments[0]) : std::nullopt;
}

std::optional<Value> wrapped_bytes(Graph& graph, Value arguments) {
  if (arguments.items().empty()) return graph.text("");
  return arguments[0].type() == Value::Type::blob ? std::optional(arguments[0]) : std::nullopt;
}

// How protocol 1 makes an instance: (class, base, the base's value).
std::optional<Value> reconstructed(Graph& graph, Value arguments) {
  return arguments[2].is_mapping() ? arguments[2]
                                   : graph.node(Node::Kind::object, arguments[0], arguments[2]);
}

Value with_attributes(Graph& graph, Value tensor, Value attributes) {
  graph.append(*tensor.node(), std::array{attributes});
  return tensor;
}

// (tensor, requires_grad, hooks, attributes)
std::optional<Value> parameter_with_attributes(Graph& graph, Value arguments) {
  if (!arguments[0].is_tensor()) return std::nullopt;
  return with_attributes(graph, arguments[0], arguments[3]);
}

// (function, class, its arguments, attributes)
std::optional<Value> tensor_with_attributes(Graph& graph, Value arguments) {
  return with_attributes(graph, graph.node(Node::Kind::tensor, arguments[0], arguments[2]), arguments[3]);
}

// (module, the compiler's context)
std::optional<Value> compiled_module(Graph& graph, Value arguments) {
  if (arguments.items().empty()) return std::nullopt;  // older versions give it a state, as any module has
  const Value module = graph.node(Node::Kind::module);
  put(graph, *module.node(), graph.text("_orig_mod"), arguments[0]);
  return module;
}

// (numpy's _reconstruct, its arguments, the array's state, attributes)
std::optional<Value> array_with_state(Graph& graph, Value arguments) {
  const Value array = graph.node(Node::Kind::object, graph.global("numpy._reconstruct"), arguments[1]);
  give_state(graph, *array.node(), arguments[2]);
  return array;
}

// (a traced module's attributes, its imports)
std::optional<Value> traced_module(Graph& graph, Value arguments) {
  const Value module = graph.node(Node::Kind::object);
  module.node()->state = arguments[0];
  recognise_module(graph, *module.node());
  return module;
}

// dill spells some names as calls.
std::optional<Value> builtin_type(Graph& graph, Value arguments) {
  return graph.global("builtins." + std::string(arguments[0].text()));
}

std::optional<Value> imported_module(Graph& graph, Value arguments) {
  return graph.global(arguments[0].text());
}

std::optional<Value> module_member(Graph& graph, Value arguments) {
  if (arguments[0].global().empty()) return std::nullopt;
  return graph.global(std::string(arguments[0].global()).append(".").append(arguments[1].text()));
}

struct Known {
  std::string_view name;
  Constructor construct;
};

constexpr auto known_constructors = std::to_array<Known>({
    {"collections.OrderedDict", new_mapping},
    {"builtins.dict", new_mapping},
    {"__builtin__.dict", new_mapping},
    {"builtins.set", wrapped_sequence},
    {"__builtin__.set", wrapped_sequence},
    {"builtins.frozenset", wrapped_sequence},
    {"__builtin__.frozenset", wrapped_sequence},
    {"builtins.bytes", wrapped_bytes},
    {"__builtin__.bytes", wrapped_bytes},
    {"builtins.bytearray", wrapped_bytes},
    {"copyreg._reconstructor", reconstructed},
    {"copy_reg._reconstructor", reconstructed},
    {"torch.Size", wrapped_sequence},
    {"torch._utils._rebuild_parameter", wrapped_tensor},
    {"torch._utils._rebuild_parameter_with_state", parameter_with_attributes},
    {"torch.nn.parameter.Parameter", wrapped_tensor},
    {"torch._tensor._rebuild_from_type", tensor_with_attributes},
    {"torch._tensor._rebuild_from_type_v2", tensor_with_attributes},
    {"torch.tensor._rebuild_from_type", tensor_with_attributes},
    {"torch._dynamo.eval_frame.OptimizedModule", compiled_module},
    {"torch.fx.graph_module.reduce_graph_module", traced_module},
    {"haiku._src.data_structures.FlatMapping", wrapped_mapping},
    {"haiku._src.data_structures.FlatMap", wrapped_mapping},
    {"haiku._src.data_structures.frozendict", wrapped_mapping},
    {"flax.core.frozen_dict.FrozenDict", wrapped_mapping},
    {"jax._src.array._reconstruct_array", array_with_state},
    {"jax._src.device_array.reconstruct_device_array", array_with_state},
    {"dill._dill._create_array", array_with_state},
    {"dill._dill._load_type", builtin_type},
    {"dill._dill._import_module", imported_module},
    {"dill._dill._get_attr", module_member},
});

// What cannot be converted counts too, so that among the weights it is refused and not left out.
bool makes_torch_tensor(std::string_view name) {
  return name.starts_with("torch._utils._rebuild_") || name == "torch.nn.parameter.UninitializedParameter" ||
         name == "torch.nn.parameter.UninitializedBuffer" ||
         (name.starts_with("torch.") && name.find(".quantized.") != std::string_view::npos);
}

// Before PyTorch 0.4, these were made empty and then given their contents as state.
void recognise_old_tensor(Graph& graph, Node& node) {
  const std::string_view name = node.callable.global();
  if (!name.starts_with("torch.")) return;
  const Value state = node.state;
  if ((name.ends_with(".Parameter") || name.ends_with(".Variable")) && state[0].is_tensor()) {
    const Node& data = *state[0].node();
    node = {.kind = data.kind, .callable = data.callable, .arguments = data.arguments, .state = data.state};
  } else if (name.ends_with("Tensor") && state.type() == Value::Type::tuple && state.items().size() == 4) {
    node = {.kind = Node::Kind::tensor,
            .callable = graph.global("torch._utils._rebuild_tensor"),
            .arguments = state};
  }
}

void put_attribute(Graph& graph, Node& module, const Entry& entry) {
  if (entry.value.marks() == nullptr || (entry.value.is_mapping() && entry.value.items().empty())) return;
  const Value attribute = graph.node(Node::Kind::attribute);
  attribute.node()->state = entry.value;
  put(graph, module, entry.key, attribute);
}

void put_all(Graph& graph, Node& module, Value mapping, const std::set<std::string_view>& not_saved) {
  for (std::size_t i = 0; i < entry_count(mapping); ++i) {
    graph.spend(not_saved.empty() ? 1 : 10);
    if (const Entry entry = entry_at(mapping, i); not_saved.contains(entry.key.text())) {
      put_attribute(graph, module, entry);
    } else if (!entry.value.is_none()) {
      put(graph, module, entry.key, entry.value);
    }
  }
}

}  // namespace

Value result_of_call(Graph& graph, Value callable, Value arguments) {
  const std::string_view name = callable.global();
  graph.spend(name.size() / 16);
  const auto* const known = std::ranges::find(known_constructors, name, &Known::name);
  if (known != known_constructors.end()) {
    if (const auto result = known->construct(graph, arguments)) return *result;
  }
  const Value result = graph.node(Node::Kind::object, callable, arguments);
  if (makes_torch_tensor(name) || is_array_of_numbers(*result.node()))
    result.node()->kind = Node::Kind::tensor;
  return result;
}

void append_items(Graph& graph, Node& node, std::span<const Value> items) {
  if (node.kind == Node::Kind::object) node.kind = Node::Kind::list;
  if (node.kind != Node::Kind::mapping) {
    graph.append(node, items);
    return;
  }
  for (const Value item : items) put(graph, node, Value::of_integer(node.size / 2), item);
}

void set_items(Graph& graph, Node& node, std::span<const Value> keys_and_values) {
  if (keys_and_values.size() % 2 != 0) fail(Failure::damaged, "the pickle is damaged: a key has no value");
  if (node.kind == Node::Kind::object || node.kind == Node::Kind::list) {
    const std::span<const Value> appended(node.items, node.size);
    node.kind = Node::Kind::mapping;
    node.size = node.capacity = 0;
    append_items(graph, node, appended);
  }
  graph.append(node, keys_and_values);
}

void give_state(Graph& graph, Node& node, Value state) {
  if (node.kind == Node::Kind::tensor && state.is_mapping()) {
    graph.append(node, std::array{state});
    return;
  }
  node.state = state;
  if (node.kind != Node::Kind::object) return;
  graph.spend(10);
  if (is_array_of_numbers(node)) {
    node.kind = Node::Kind::tensor;
  } else {
    recognise_old_tensor(graph, node);
  }
}

void recognise_module(Graph& graph, Node& node) {
  if (node.kind != Node::Kind::object) return;
  const Value parameters = graph.find(node.state, "_parameters").value_or(Value());
  const Value buffers = graph.find(node.state, "_buffers").value_or(Value());
  const Value children = graph.find(node.state, "_modules").value_or(Value());
  if (!parameters.is_mapping() || !buffers.is_mapping() || !children.is_mapping()) return;

  std::set<std::string_view> not_saved;
  for (const Value name : graph.find(node.state, "_non_persistent_buffers_set").value_or(Value()).items()) {
    graph.spend(20);
    not_saved.insert(name.text());
  }
  put_all(graph, node, parameters, {});
  put_all(graph, node, buffers, not_saved);
  put_all(graph, node, children, {});
  for (std::size_t i = 0; i < entry_count(node.state); ++i) {
    const Entry entry = entry_at(node.state, i);
    if (entry.value != parameters && entry.value != buffers && entry.value != children) {
      put_attribute(graph, node, entry);
    }
  }
  node.kind = Node::Kind::module;
}

}  // namespace weightport
