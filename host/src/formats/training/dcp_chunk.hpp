#pragma once

#include <memory>

#include "base/input_file.hpp"
#include "tensor/tensor.hpp"

namespace weightport {

// A range of a rank's file, which holds what torch.save wrote for one piece of a tensor.
struct ChunkPlace {
  FilePtr file;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

// The piece of `whole` that has this shape. Its range is not looked at until its values are read, since a
// large run has hundreds of thousands, and the metadata has already described them.
Tensor dcp_chunk(ChunkPlace place, std::shared_ptr<const TensorSpec> whole, const Shape& shape);

}  // namespace weightport
