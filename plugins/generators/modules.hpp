// The modules of each generator's transformer, by their paths in a single file and in diffusers. The rules of
// the models and the names of their adapters are both made from these tables.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/dim.hpp>

namespace weightport::generators {

// The names of a module's tensors.
enum class Holds : uint8_t {
  weight_and_bias,
  weight,
  scale,   // `.scale` in a single file, `.weight` in diffusers
  itself,  // the path is the tensor's whole name
};

// Where diffusers has the two halves of a module's rows in the other order.
enum class Swapped : uint8_t {
  never,
  always,
  in_last_block,  // the only one in which it has twice as many rows as columns
};

struct Module {
  std::string single_file;  // a block's number is a letter in braces: "double_blocks.{n}.img_mlp.0"
  std::vector<std::string> diffusers;  // with the same letter. Several are its rows, in order
  sdk::Dims shape{};                   // of the weight in a single file. The model's width is Dim("D")
  Holds holds = Holds::weight_and_bias;
  std::vector<int64_t> widths{};  // for several paths: the rows of each, as a multiple of the columns
  Swapped swapped = Swapped::never;
  std::string variant{};  // only the models of this variant have it; in SD3, only the blocks
};

struct Transformer {
  std::string name;  // the family's: "flux1"
  std::vector<Module> modules;
  std::vector<int64_t> released_widths;
};

Transformer sd3();
Transformer flux1();
Transformer flux2();
Transformer wan();
Transformer qwen_image();
Transformer z_image();

// All of the above.
std::vector<Transformer> transformers();

// What a checkpoint puts before a transformer's names.
inline constexpr std::string_view checkpoint_prefix = "model.diffusion_model.";

}  // namespace weightport::generators
