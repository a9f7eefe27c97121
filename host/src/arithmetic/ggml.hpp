// ggml's decoders. Its library is loaded when first needed, so that no other job pays for it.
#pragma once

#include <cstddef>
#include <span>
#include <weightport/tensor.hpp>

namespace weightport {

bool has_ggml();
// Throws Failure::helper, saying where to get it. So does ggml_decode.
void require_ggml();

// Of whole blocks.
void ggml_decode(DType dtype, const std::byte* blocks, std::span<float> out);

}  // namespace weightport
