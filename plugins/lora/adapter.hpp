// A plain LoRA with no base beside it: each of its modules, checked, and the model that they are of.
#pragma once

#include <string>
#include <vector>

#include "lora/paths.hpp"
#include "lora/stems.hpp"
#include "lora/updates.hpp"

namespace lora {

// The module's weight gains alpha / rank * up * down.
struct Pair {
  Tensor down;
  Tensor up;
  double alpha = 0;

  int64_t rank() const { return down.size(0); }
  double scale() const { return alpha / static_cast<double>(rank()); }
};

struct Entry {
  Update update;
  Stem stem;
  Pair pair;
  std::string component{};  // as diffusers names it
  Layer layer{};
};

struct Adapter {
  std::vector<Entry> entries;
  bool is_for_a_transformer = false;
};

// What must be asked for goes into the plan. Each alpha is the rank, until `read_alphas`.
Adapter read_adapter(const Input& input, Plan& plan);
void read_alphas(const Input& input, Adapter& adapter, Plan& plan);

}  // namespace lora
