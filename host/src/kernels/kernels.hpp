// The loops that set a job's speed. Each is written once, in per_target/, and compiled for every set of
// vector instructions. No result depends on which set runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensor/dtype.hpp"

namespace weightport {

// Any permutation is a transposition between a run that is contiguous in the source and one that is
// contiguous in the destination. Either run may span several axes, as a 3x3 kernel and its channels do,
// so rows are found by table: to[to_rows[j] + i] = from[from_rows[i] + j].
struct Transposition {
  std::span<const std::int64_t> from_rows;
  std::span<const std::int64_t> to_rows;
};

// Part of a product: `out` [rows, columns] gains `left` [rows, depth] times `right` [depth, columns].
struct Panel {
  static constexpr std::int64_t deepest = 32;

  std::int64_t rows, depth, columns;
  const float* left;
  std::int64_t left_stride;
  const float* right;
  std::int64_t right_stride;
  float* out;
  std::int64_t out_stride;
  bool is_first;  // `out` holds nothing yet
};

enum class Arithmetic { add, multiply, divide };

// Floats in a row, or one that stands for them all.
struct FloatRun {
  const float* first;
  bool repeats;
};

// Whole blocks of values to quantise, as F32 or BF16.
struct BlockValues {
  DType dtype;
  std::span<const std::byte> bytes;
};

// MLX's quantisation: each group of values is code * scale + bias, and the three are separate tensors.
struct Affine {
  static constexpr std::int64_t largest_group = 1024;

  std::int64_t bits = 4;    // from 2 to 8
  std::int64_t group = 64;  // a multiple of 32
};

enum class AffineResult { codes, scales, biases };

// What a group gives: its codes, or one F32.
inline Block block_of(Affine scheme, AffineResult result) {
  return {scheme.group, result == AffineResult::codes ? scheme.group * scheme.bits / 8 : 4};
}

struct Kernels {
  std::string_view instructions;

  // From any floating-point type to F32, and from that to F64, F16 or BF16. Whether every result is finite.
  bool (*widen)(DType from, const std::byte* in, std::byte* out, std::size_t count);
  bool (*narrow)(DType to, const std::byte* in, std::byte* out, std::size_t count);
  bool (*all_finite)(DType dtype, std::span<const std::byte> values);

  void (*transpose)(std::size_t element_size, const std::byte* from, std::byte* to,
                    const Transposition& rows);

  // Of hash_at, over the elements.
  std::uint64_t (*sum_hashes)(std::size_t element_size, const std::byte* bytes, std::size_t count);

  // `out` may be an operand. Whether any result is infinite or NaN where its operands were not.
  bool (*combine)(Arithmetic arithmetic, FloatRun a, FloatRun b, float* out, std::int64_t count);

  void (*multiply)(Panel panel);

  // These give the bytes that ggml and MLX give. False for a value that is not finite, or beyond a block's
  // reach.
  bool (*encode)(DType dtype, BlockValues weights, std::byte* out);
  bool (*encode_affine)(Affine scheme, AffineResult result, BlockValues weights, std::byte* out);
};

// Those that this processor runs, from the fastest to the scalar ones.
std::span<const Kernels> usable_kernels();

inline const Kernels& best_kernels() { return usable_kernels().front(); }

}  // namespace weightport
