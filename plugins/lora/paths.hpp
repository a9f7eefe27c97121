// The modules of each model that adapters are made for, found by their paths in either layout.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "generators/modules.hpp"

namespace lora {

namespace generators = weightport::generators;

// Of every released UNet. An adapter alone cannot tell it, and a single file's block numbers depend on it.
inline constexpr int64_t usual_layers_per_block = 2;

// transformers 5 leaves this out of a CLIPTextModel's paths. Adapters are written with it.
inline constexpr std::string_view text_model = "text_model.";

// One module of a single file, and how a path named it.
struct Layer {
  const generators::Module* row = nullptr;
  std::string single_file{};             // for a UNet, diffusers' path again
  std::vector<std::string> diffusers{};  // several, where a single file fuses them
  std::optional<size_t> part{};          // the path named only this one of several
  bool is_single_file_name = false;

  // The modules of diffusers that the path stands for.
  std::span<const std::string> covered() const {
    return part ? std::span(diffusers).subspan(*part, 1) : std::span(diffusers);
  }

  // Whether it is linear or a convolution.
  bool is_matrix() const { return row->shape.axes().size() > 1 && row->holds != generators::Holds::itself; }

  // Whether the layouts disagree on the order of the two halves of its rows.
  bool has_swapped_halves(int64_t rows, int64_t columns) const;

  // The rows of each of `diffusers`, for that many columns.
  std::vector<int64_t> rows_of_parts(int64_t columns) const;
};

class Architecture {
 public:
  explicit Architecture(generators::Transformer table);

  const std::string& name() const { return table_.name; }
  const std::vector<int64_t>& released_widths() const { return table_.released_widths; }
  bool is_transformer() const { return !released_widths().empty(); }

  // Underscores may stand for dots. That loses information, so the path is matched against those that exist.
  std::optional<Layer> find(std::string_view path, int64_t layers_per_block = usual_layers_per_block) const;

 private:
  struct Spelling {
    size_t row;
    std::optional<size_t> in_diffusers;
  };

  generators::Transformer table_;
  std::multimap<std::string, Spelling> spellings_;  // by the path's letters
};

// Stable Diffusion's UNet, then the transformers.
const std::vector<Architecture>& denoisers();
inline const Architecture& unet() { return denoisers().front(); }

const Architecture& clip();
const Architecture& t5();

}  // namespace lora
