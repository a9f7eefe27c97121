// What the name of a file tells about the weights in it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace weightport {

// STEM[.VARIANT][-K-of-N | .PART].EXTENSION[.index[.VARIANT].json], with all but `file` in lower case.
struct WeightsName {
  std::string file;
  std::string stem;
  std::string variant;     // "fp16", "ema", or nothing
  std::string extension;   // with its dot. An index need not have one
  std::size_t format = 0;  // its row in the table
  bool is_index = false;
  std::size_t shard = 0;
  std::size_t shard_count = 0;      // 0 unless it is one shard of several
  std::optional<std::size_t> part;  // of a model-parallel checkpoint

  bool is_shard() const { return shard_count > 0; }
  // Whether they are the same but for their numbers, and for being an index.
  bool is_named_like(const WeightsName& other) const {
    return stem == other.stem && variant == other.variant &&
           (extension == other.extension || extension.empty() || other.extension.empty());
  }
  // Whether transformers or diffusers looks for this stem.
  bool has_usual_stem() const;
  // As GGUF is: see Format::layout.
  bool is_for_a_runtime() const;
  // The same for all copies of one model.
  std::string_view model() const { return has_usual_stem() ? std::string_view("model") : stem; }
};

// Nothing unless it is a model's file in a format that is read, or an index of such files.
std::optional<WeightsName> parse_weights_name(const std::string& file);

// The name of another shard of the same set.
std::string renumbered(const WeightsName& shard, std::size_t number);

// A copy of the weights in a format that is not read: ONNX, Keras and the like.
bool is_foreign_weights(std::string_view file);

// What a trainer saves beside a model in order to resume: optimizer.pt, rng_state_0.pth, training_args.bin.
bool is_training_state(std::string_view file);

}  // namespace weightport
