#include "formats/file_names.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "formats/shard_number.hpp"
#include "formats/table.hpp"

namespace weightport {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_among(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

// Each of these removes what it finds from the end of `text`.

bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (suffix.empty() || !text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

std::optional<std::string_view> take_digits(std::string_view& text, std::string_view separators) {
  const std::size_t before = text.find_last_not_of("0123456789");
  if (before == std::string_view::npos || separators.find(text[before]) == std::string_view::npos) return {};
  const std::string_view digits = text.substr(before + 1);
  if (digits.empty() || digits.size() > 9) return {};
  text = text.substr(0, before);
  return digits;
}

std::size_t number_from(std::string_view digits) { return std::stoul(std::string(digits)); }

void take_variant(std::string_view& text, WeightsName& name) {
  for (const std::string_view variant : {".fp16", ".bf16", ".fp32", ".fp8", ".ema", ".non_ema"}) {
    if (take_suffix(text, variant)) name.variant = variant.substr(1);
  }
}

bool take_index(std::string_view& text, WeightsName& name) {
  if (!take_suffix(text, ".json")) return true;
  take_variant(text, name);
  name.is_index = take_suffix(text, ".index");
  take_variant(text, name);
  return name.is_index;
}

bool take_extension(std::string_view& text, WeightsName& name) {
  for (std::size_t row = 0; row < formats().size(); ++row) {
    for (const auto* list : {&formats()[row]->extensions, &formats()[row]->read_only_extensions}) {
      for (const std::string_view extension : *list) {
        if (!take_suffix(text, extension)) continue;
        name.extension = extension;
        name.format = row;
        return true;
      }
    }
  }
  return false;
}

void take_shard(std::string_view& text, WeightsName& name) {
  const std::optional<ShardNumber> shard = find_shard_number(text);
  if (!shard || shard->end != text.size()) return;
  name.shard = shard->number;
  name.shard_count = shard->count;
  std::string_view rest = shard->stem_of(text);
  take_suffix(rest, name.extension);  // as in model.safetensors-00001-of-00002.safetensors
  text = rest;
}

// Under another stem, one digit is more likely to be a version, as in "v1.0".
void take_part(std::string_view& text, WeightsName& name) {
  std::string_view rest = text;
  const auto digits = take_digits(rest, ".");
  if (!digits || (digits->size() == 1 && rest != "consolidated")) return;
  name.part = number_from(*digits);
  text = rest;
}

bool is_training_stem(std::string_view stem) {
  take_digits(stem, "_");
  return is_among(stem, {"training_args", "trainer_state", "optimizer", "scheduler", "scaler", "sampler",
                         "rng_state", "random_states", "custom_checkpoint", "dl_state_dict"});
}

}  // namespace

bool WeightsName::has_usual_stem() const {
  return is_among(stem, {"pytorch_model", "flax_model", "diffusion_pytorch_model", "diffusion_flax_model"}) ||
         (stem == "model" && extension == ".safetensors");
}

bool WeightsName::is_for_a_runtime() const { return !formats()[format]->layout.empty(); }

std::optional<WeightsName> parse_weights_name(const std::string& file) {
  const std::string lower = lower_case(file);
  std::string_view rest = lower;
  WeightsName name{.file = file};
  if (file.starts_with('.') || is_foreign_weights(file) || !take_index(rest, name)) return std::nullopt;
  if (!take_extension(rest, name) && !name.is_index) return std::nullopt;
  take_variant(rest, name);
  if (!name.is_index) take_shard(rest, name);
  take_variant(rest, name);
  take_part(rest, name);
  if (is_training_stem(rest) || rest == "tokenizer") return std::nullopt;
  name.stem = rest;
  return name;
}

std::string renumbered(const WeightsName& shard, std::size_t number) {
  return find_shard_number(shard.file)->renumbered(shard.file, number);
}

bool is_foreign_weights(std::string_view file) {
  const std::string lower = lower_case(file);
  std::string_view rest = lower;
  if (WeightsName ignored; !take_index(rest, ignored)) return false;
  if (rest.starts_with("openvino_")) return rest.ends_with(".bin") || rest.ends_with(".xml");
  const auto endings = {".h5",   ".hdf5",   ".keras",      ".onnx",      ".onnx_data",    ".onnx.data",
                        ".ort",  ".ggml",   ".ot",         ".tflite",    ".mlmodel",      ".pdparams",
                        ".nemo", ".distcp", ".ckpt.index", ".ckpt.meta", "saved_model.pb"};
  return std::ranges::any_of(endings, [&](std::string_view ending) { return rest.ends_with(ending); }) ||
         rest.find(".data-0") != std::string_view::npos;  // a shard of a TensorFlow checkpoint
}

bool is_training_state(std::string_view file) {
  const std::string lower = lower_case(file);
  std::string_view rest = lower;
  WeightsName ignored;
  return take_extension(rest, ignored) && is_training_stem(rest);
}

}  // namespace weightport
