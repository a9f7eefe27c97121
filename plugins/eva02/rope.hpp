// The rope tables, which two layouts store and timm computes. A row is for one patch: the first half of a
// head turns with the patch's row, and the second with its column.
#pragma once

#include <cmath>

#include "eva02/rules.hpp"

namespace eva02 {

// A grid of any side is spread over the positions of a reference grid, which in every release has this side.
inline constexpr int64_t released_grid = 16;

struct Rope {
  int64_t grid;
  int64_t head;
  int64_t reference_grid;

  // Of a channel in one half of a head. The angle is rounded as in PyTorch.
  float value(bool is_sine, int64_t position, int64_t channel) const {
    const int64_t band = channel / 2;
    const int64_t bands = head / 4;
    const float frequency = 1 / std::pow(10000.0F, static_cast<float>(band) / static_cast<float>(bands));
    const float place =
        static_cast<float>(position) / static_cast<float>(grid) * static_cast<float>(reference_grid);
    const double angle = place * frequency;
    return static_cast<float>(is_sine ? std::sin(angle) : std::cos(angle));
  }
};

inline std::string table_name(bool is_sine) { return is_sine ? "rope.freqs_sin" : "rope.freqs_cos"; }
inline std::string table_name(bool is_sine, int64_t block) {
  return sentence("blocks.", block, ".attn.", table_name(is_sine));
}

// Each half is stated for one side of the grid, which keeps the plan short.
inline Tensor rope_table(const Rope& rope, bool is_sine) {
  const int64_t half = rope.head / 2;
  std::vector<float> values(rope.grid * half);
  for (int64_t i = 0; i < rope.grid * half; ++i) values[i] = rope.value(is_sine, i / half, i % half);
  const Tensor side = literal(values, {rope.grid, 1, half});
  const Tensor by_row =
      multiply(side, literal(std::vector<float>(static_cast<size_t>(rope.grid), 1), {1, rope.grid, 1}));
  return reshape(concat({by_row, permute(by_row, {1, 0, 2})}, 2), {rope.grid * rope.grid, rope.head});
}

inline void add_rope_tables(Model& model, int64_t heads, int64_t reference_grid) {
  const Rope rope{model.size(G), model.size(D) / heads, reference_grid};
  if (rope.head % 4 != 0)
    refuse(heads, " heads have a size of ", rope.head, ", but rotary positions need a multiple of 4");
  for (const bool is_sine : {false, true}) {
    const Tensor table = rope_table(rope, is_sine);
    model.tensors.add(table_name(is_sine), table);
    for (int64_t block = 0; block < model.count("n"); ++block)
      model.tensors.add(table_name(is_sine, block), table);
  }
}

// But for the rounding of its type.
inline bool is_rope_table(const Input& input, const Tensor& table, const Rope& rope, bool is_sine) {
  const double tolerance = table.dtype() == "BF16" ? 5e-3 : 6e-4;
  const int64_t half = rope.head / 2;
  for (int64_t row = 0; row < rope.grid; ++row) {
    const std::vector<double> values = input.read(slice(table, 0, row * rope.grid, (row + 1) * rope.grid));
    for (int64_t i = 0; i < rope.grid * rope.head; ++i) {
      const int64_t position = i % rope.head < half ? row : i / rope.head;
      const double expected = rope.value(is_sine, position, i % half);
      if (!(std::abs(values[static_cast<size_t>(i)] - expected) <= tolerance)) return false;
    }
  }
  return true;
}

// The one with which timm computes the model's own tables, if there is one.
inline std::optional<int64_t> reference_grid_of(const Input& input, const Model& model) {
  constexpr int64_t largest = 64;
  const Tensor cosines = model.tensors.require(table_name(false));
  const Tensor sines = model.tensors.require(table_name(true));
  for (int64_t block = 0; block < model.count("n"); ++block) {
    if (!input.equal(cosines, model.tensors.require(table_name(false, block))) ||
        !input.equal(sines, model.tensors.require(table_name(true, block))))
      return std::nullopt;
  }
  if (model.size(H) % 4 != 0) return std::nullopt;
  std::vector<int64_t> sides{released_grid, model.size(G)};
  for (int64_t side = 1; side <= largest; ++side) sides.push_back(side);
  for (const int64_t side : sides) {
    const Rope rope{model.size(G), model.size(H), side};
    if (is_rope_table(input, sines, rope, true) && is_rope_table(input, cosines, rope, false)) return side;
  }
  return std::nullopt;
}

}  // namespace eva02
