// NumPy's arrays and scalars in a pickle.
#pragma once

#include <string>

#include "formats/tree/graph.hpp"
#include "tensor/tensor.hpp"

namespace weightport {

// False for any other object, and for arrays of text, objects, times or records.
bool is_array_of_numbers(const Node& node);

Tensor numpy_tensor(const Node& array, const std::string& file_name);

// A bytes object, whichever way the protocol spells it. Protocol 2 spells it as text, whose size once
// decoded is `size` or, if that is not given, is counted.
StoragePtr pickled_bytes(Value bytes, std::optional<std::uint64_t> size, const std::string& file_name);

}  // namespace weightport
