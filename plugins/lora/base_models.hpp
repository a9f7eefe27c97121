// The models that a base holds, each with its modules by path.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/merge.hpp>

#include "lora/paths.hpp"
#include "lora/updates.hpp"

namespace lora {

// Some rows of one of the base's tensors.
struct Piece {
  std::string weight;
  std::string bias;  // the base need not have it
  int64_t first_row = 0;
  int64_t rows = 0;
  bool is_transposed = false;  // the rows are the tensor's columns: OpenCLIP's text_projection, always whole
};

class BaseModel {
 public:
  // `names` leads from each name within the model to that of the base's tensor.
  BaseModel(const Tensors& tensors, const std::map<std::string, std::string>& names);

  // Null for any other model than a generator's.
  const Architecture* architecture() const { return architecture_; }

  // The module or tensor that has this very path, with dots or with underscores.
  std::vector<Piece> find_literally(std::string_view path) const;

  // The same, or the module that another layout calls so: its rows, in that layout's order.
  std::vector<Piece> find(std::string_view path) const;

 private:
  struct Rows {
    Piece piece;
    int64_t columns = 0;
    bool is_swapped = false;  // against diffusers' order
  };

  void add_diffusers_paths(const std::string& path, const Rows& whole);

  const Architecture* architecture_ = nullptr;
  int64_t layers_per_block_ = usual_layers_per_block;
  std::multimap<std::string, std::pair<std::string, Piece>> by_flat_path_;  // and the path with its dots
  std::map<std::string, Rows> by_diffusers_path_;
};

}  // namespace lora
