// What the computations of this folder share. Each takes its operands as F32.
#pragma once

#include <algorithm>
#include <span>

#include "base/error.hpp"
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

// Cuts a box, in row-major order, into parts that are dense in it and have at most `most` elements.
template <class Visit>
void for_each_part(const Box& box, std::int64_t most, const Visit& visit, std::size_t axis = 0) {
  const auto count = static_cast<std::int64_t>(element_count(box.size));
  if (count <= most) return visit(box);
  const std::int64_t step = std::max<std::int64_t>(most / (count / box.size[axis]), 1);
  Box part = box;
  for (std::int64_t at = 0; at < box.size[axis]; at += step) {
    part.start[axis] = box.start[axis] + at;
    part.size[axis] = std::min(step, box.size[axis] - at);
    for_each_part(part, most, visit, axis + 1);
  }
}

[[noreturn]] inline void fail_arithmetic(std::string_view name, std::string_view fault) {
  fail(Failure::misfit, "what is computed from {} would not be finite: {}",
       name.empty() ? "constants" : quote(name), fault);
}

}  // namespace weightport
