#include "formats/pickle/torch_tensors.hpp"

#include <array>

#include "base/checked.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/pickle/numpy_arrays.hpp"
#include "formats/pickle/objects.hpp"

namespace weightport {
namespace {

[[noreturn]] void fail_unconvertible(std::string_view maker) {
  constexpr std::array<std::array<std::string_view, 2>, 7> explanations{{
      {"sparse", "it is a sparse tensor. Save its to_dense() instead"},
      {"qtensor", "it is a quantized tensor. Save its dequantize() instead"},
      {".quantized.", "it is a quantized module. Save the model as it was before quantization"},
      {"meta_tensor", "it is on the meta device, and was saved without values"},
      {"Uninitialized", "it is a lazy parameter, and was saved before it had values"},
      {"nested_tensor", "it is a nested tensor. Save the tensors of its unbind() instead"},
      {"subclass",
       "it is a tensor subclass, such as a DTensor. Save a plain tensor instead, or give a folder with "
       "each rank's model_world_size_N_rank_K.pt"},
  }};
  for (const auto& [word, explanation] : explanations) {
    if (maker.find(word) != std::string_view::npos) fail(Failure::unsupported, "{}", explanation);
  }
  fail(Failure::unsupported, "it is made by {}, which is not supported. Save a plain tensor instead",
       quote(maker));
}

DType dtype_named_by(Value global) {
  return require_dtype_by(&DTypeSpelling::name, unqualified(global.global()));
}

// (storage, offset, shape, strides, requires_grad, hooks, [dtype, in version 3], [flags])
Tensor view_of_storage(Graph& graph, const Node& node, const OpenStorage& open) {
  const std::string_view maker = node.callable.global();
  const bool names_dtype = maker == "torch._utils._rebuild_tensor_v3";
  if (!names_dtype && maker != "torch._utils._rebuild_tensor_v2" && maker != "torch._utils._rebuild_tensor") {
    fail_unconvertible(maker);
  }
  const Value given = node.arguments;
  if (given[0].node() == nullptr) fail(Failure::damaged, "it has no storage");
  auto [type, bytes, big_endian] = open(*given[0].node());
  const DType dtype =
      names_dtype ? dtype_named_by(given[6]) : require_dtype_by(&DTypeSpelling::torch_storage, type);

  if (big_endian) bytes = byte_swapped(std::move(bytes), dtype);
  const Value flags = given[names_dtype ? 7 : 6];
  if (graph.find(flags, "conj").value_or(Value()).is_true()) bytes = conjugated(std::move(bytes), dtype);
  if (graph.find(flags, "neg").value_or(Value()).is_true()) bytes = negated(std::move(bytes), dtype);

  return strided_tensor(dtype, integers_of(given[2], "shape"), integers_of(given[3], "strides"),
                        std::move(bytes),
                        checked_multiply(count_in(given[1], "its offset"), element_size(dtype)));
}

// NumPy has no bfloat16, so PyTorch widened it on saving. The values are the upper halves.
Tensor restored_to(DType dtype, Tensor copy) {
  if (copy.dtype == dtype) return copy;
  if (copy.dtype != DType::f32 || dtype != DType::bf16) {
    fail(Failure::unsupported, "it is {} saved as {}. Move it to the CPU before saving", name_of(dtype),
         name_of(copy.dtype));
  }
  copy.dtype = dtype;
  if (element_count(copy.shape) > 0) copy.offset += element_size(dtype);
  for (std::int64_t& stride : copy.strides.edit()) stride *= 2;
  return copy;
}

}  // namespace

std::uint64_t count_in(Value value, std::string_view what) {
  const std::int64_t count = value.integer().value_or(-1);
  if (count < 0) fail(Failure::damaged, "{} is not a whole number below 2^60", what);
  return count;
}

StorageId::StorageId(Graph& graph, Value id) : type(unqualified(id[1].global())), view(id[5]) {
  auto name = graph.name_of(id[2]);
  if (id[0].text() != "storage" || !name) fail(Failure::damaged, "a persistent id is not that of a storage");
  key = std::move(*name);
  count = count_in(id[4], "a storage's size");
}

std::size_t storage_element_size(std::string_view type) {
  if (const auto dtype = find_dtype_by(&DTypeSpelling::torch_storage, type)) return element_size(*dtype);
  if (type == "ComplexDoubleStorage") return 16;
  if (type == "QInt32Storage") return 4;
  if (type == "UntypedStorage" || type.starts_with("QInt8") || type.starts_with("QUInt")) return 1;
  fail_dtype(type);
}

StoragePtr StorageId::within(StoragePtr saved) const {
  const std::uint64_t size = checked_multiply(count, element_size());
  if (size > saved->size()) {
    fail(Failure::damaged, "its storage, {}, should have {} bytes, but has {}", quote(key), size,
         saved->size());
  }
  StoragePtr whole = range_of(std::move(saved), 0, size);
  return view.is_none() ? whole : storage_view(std::move(whole), type, view[1], view[2]);
}

StoragePtr storage_view(StoragePtr whole, std::string_view type, Value offset, Value count) {
  const std::size_t width = storage_element_size(type);
  const std::uint64_t first = count_in(offset, "a storage's offset");
  const std::uint64_t length = count_in(count, "a storage's size");
  if (!lies_within(first, length, whole->size() / width)) {
    fail(Failure::damaged, "its storage lies outside the one that it is a view of");
  }
  return range_of(std::move(whole), first * width, length * width);
}

Tensor pickled_tensor(Graph& graph, const Node& node, const OpenStorage& open, const std::string& file_name) {
  const auto on_cpu = [&](const Node& plain) {
    return is_array_of_numbers(plain) ? numpy_tensor(plain, file_name) : view_of_storage(graph, plain, open);
  };
  if (!node.callable.global().starts_with("torch._utils._rebuild_device_tensor_from_")) return on_cpu(node);
  // (a copy on the CPU, dtype, device, requires_grad)
  if (!node.arguments[0].is_tensor()) fail(Failure::damaged, "it has no data");
  return restored_to(dtype_named_by(node.arguments[1]), on_cpu(*node.arguments[0].node()));
}

}  // namespace weightport
