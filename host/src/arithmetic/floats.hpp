// What the computations of this folder share. Each takes its operands as F32.
#pragma once

#include <span>

#include "engine/computation.hpp"

namespace weightport {

inline float* floats_at(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }

// The name by which a message knows a computation's operand.
inline std::string_view name_in(const Mosaic& mosaic) { return mosaic.pieces.front().name; }

// A box of an F32 mosaic, in one of the scratch's operands.
inline std::span<const float> gather_floats(const Mosaic& values, const Box& box, Scratch& scratch,
                                            std::size_t operand) {
  std::byte* bytes = scratch.operands.at(operand).with_room_for(byte_size(DType::f32, box.size));
  gather_box(values, box, bytes, scratch);
  return {floats_at(bytes), element_count(box.size)};
}

}  // namespace weightport
