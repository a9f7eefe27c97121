// The type of each tensor of a GGUF file: as llama.cpp's converter and llama-quantize choose it.
#include <array>
#include <charconv>

#include "language_models/steps.hpp"

namespace language_models {
namespace {

// How a mix raises the matrices that lose most by rounding.
enum class Raise { none, first_blocks, some_blocks };

struct Mix {
  std::string_view name;  // of --quantize, or of --dtype
  std::string_view type;
  int file_type;
  Raise raise = Raise::none;
};

constexpr std::array<Mix, 13> mixes{{{"F32", "F32", 0},
                                     {"F16", "F16", 1},
                                     {"BF16", "BF16", 32},
                                     {"q8_0", "Q8_0", 7},
                                     {"q4_0", "Q4_0", 2},
                                     {"q4_1", "Q4_1", 3},
                                     {"q5_0", "Q5_0", 8},
                                     {"q5_1", "Q5_1", 9},
                                     {"q4_k_s", "Q4_K", 14, Raise::first_blocks},
                                     {"q4_k_m", "Q4_K", 15, Raise::some_blocks},
                                     {"q5_k_s", "Q5_K", 16},
                                     {"q5_k_m", "Q5_K", 17, Raise::some_blocks},
                                     {"q6_k", "Q6_K", 18}}};

bool holds_any(std::string_view name, const Names& parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return has_part(name, part); });
}

// llama.cpp computes with these in F32 alone.
bool is_always_f32(std::string_view name, const Tensor& tensor) {
  static const Names small{"_norm.weight", "ffn_gate_inp", "position_embd.", "token_types.", "ssm_conv1d."};
  const bool is_weight = name.ends_with(".weight") || has_part(name, ".weight.lora_");
  return tensor.rank() < 2 || !is_weight || holds_any(name, small);
}

bool is_never_quantised(std::string_view name, const Tensor& tensor) {
  static const Names sensitive{"attn_rel_b.", "per_layer_model_proj."};
  return is_always_f32(name, tensor) || holds_any(name, sensitive) ||
         std::all_of(tensor.shape().begin(), tensor.shape().end() - 1,
                     [](int64_t size) { return size == 1; });
}

bool is_of_values(std::string_view name) {
  static const Names values{"attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight"};
  return holds_any(name, values);
}

// -1 outside the blocks, and in T5's.
int64_t block_of_name(std::string_view name) {
  constexpr std::string_view start = "blk.";
  int64_t block = -1;
  if (name.starts_with(start)) std::from_chars(name.data() + start.size(), name.data() + name.size(), block);
  return block;
}

// Of the metadata that the output will have. A list counts by its first block, and anything else as 0.
int64_t count_in_output(const Job& job, std::string_view key) {
  const std::string name = sentence(job.architecture.gguf, ".", key);
  const auto written = job.plan.typed_metadata.find(name);
  const Json& value =
      written != job.plan.typed_metadata.end() ? written->second.value : job.input.metadata(name);
  const Json& first = value.is_array() && !value.empty() ? value.front() : value;
  return first.is_number_integer() && first >= 0 && first <= UINT32_MAX ? first.get<int64_t>() : 0;
}

// It must see the matrices in the order of their blocks.
class Mixer {
 public:
  Mixer(const Job& job, const Mix& mix)
      : mix_(mix),
        blocks_(count_in_output(job, "block_count")),
        experts_(count_in_output(job, "expert_count")),
        is_tied_(!job.tensors.contains("output.weight")) {
    for (const auto& [name, tensor] : job.tensors) value_matrices_ += is_of_values(name) ? 1 : 0;
    const int64_t key_heads = count_in_output(job, "attention.head_count_kv");
    const bool is_grouped = key_heads != 0 && key_heads != count_in_output(job, "attention.head_count");
    const std::string_view architecture = job.architecture.gguf;
    is_70b_ = blocks_ == 80 && (architecture == "qwen2" || (architecture == "llama" && is_grouped));
  }

  std::string_view type_of(std::string_view name) {
    const std::string_view usual = mix_.type;
    if (name == "output.weight" || (is_tied_ && name.ends_with("token_embd.weight")))
      return usual == "Q8_0" ? usual : "Q6_K";
    if (experts_ == 8 && (is_of_values(name) || has_part(name, "attn_k.weight"))) return "Q8_0";
    if (experts_ == 8 && usual == "Q4_K" && has_part(name, "attn_output.weight")) return "Q5_K";
    if (is_of_values(name)) {
      const std::string_view type = raised(values_seen_++, value_matrices_, 4);
      return is_70b_ && type == "Q4_K" ? "Q5_K" : type;
    }
    if (!has_part(name, "ffn_down")) return usual;
    return raised(experts_ > 1 ? block_of_name(name) : downs_seen_++, blocks_, blocks_ / 8);
  }

 private:
  std::string_view raised(int64_t i, int64_t n, int64_t first) const {
    if (mix_.raise == Raise::some_blocks && (i < n / 8 || i >= 7 * n / 8 || (i - n / 8) % 3 == 2))
      return "Q6_K";
    return mix_.raise == Raise::first_blocks && i < first ? "Q5_K" : mix_.type;
  }

  const Mix& mix_;
  int64_t blocks_;
  int64_t experts_;
  bool is_tied_;
  bool is_70b_ = false;
  int64_t value_matrices_ = 0;
  int64_t values_seen_ = 0;
  int64_t downs_seen_ = 0;
};

// The nearest type whose blocks fit the rows.
std::string_view fitting(std::string_view type, int64_t row) {
  if (row % 32 != 0) return "F16";
  if (row % 256 == 0 || !type.ends_with("_K")) return type;
  return type == "Q4_K" ? "Q5_0" : type == "Q5_K" ? "Q5_1" : "Q8_0";
}

// A model that was trained in MXFP4 would only grow, or lose.
Tensor as_type(const Tensor& tensor, std::string_view type) {
  if (tensor.dtype() == type || tensor.dtype() == "MXFP4") return tensor;
  return is_packed(type) ? quantize(dequantize(tensor), std::string(type))
                         : cast(dequantize(tensor), std::string(type));
}

// What --keep-dtype spares keeps a type that llama.cpp can compute with.
Tensor as_chosen(const Job& job, const std::string& name, const Tensor& tensor, std::string_view type) {
  if (!job.input.keeps_dtype(name)) return as_type(tensor, type);
  const bool is_usable = is_packed(tensor.dtype()) || tensor.dtype() == "F16" || tensor.dtype() == "BF16";
  return is_usable && !is_always_f32(name, tensor) ? tensor : as_type(tensor, "F32");
}

void quantise_all(Job& job, const Mix& mix) {
  std::vector<std::pair<int64_t, std::string>> matrices;
  for (const auto& [name, tensor] : job.tensors) {
    if (!is_never_quantised(name, tensor)) {
      matrices.emplace_back(block_of_name(name), name);
    } else if (job.input.source() != "gguf") {
      job.tensors.set(name, as_chosen(job, name, tensor, "F32"));
    }
  }
  std::ranges::sort(matrices);
  Mixer mixer(job, mix);
  size_t fallbacks = 0;
  size_t requantised = 0;
  for (const auto& [block, name] : matrices) {
    const Tensor tensor = job.tensors.require(name);
    const std::string_view wanted = mixer.type_of(name);
    const std::string_view type = fitting(wanted, tensor.shape().back());
    const Tensor result = as_chosen(job, name, tensor, type);
    fallbacks += type != wanted && result.dtype() == type ? 1 : 0;
    requantised += is_packed(tensor.dtype()) && result.dtype() != tensor.dtype() ? 1 : 0;
    job.tensors.set(name, result);
  }
  if (fallbacks > 0) {
    job.plan.notes.push_back(
        sentence(fallbacks, " of ", matrices.size(),
                 " matrices fall back to a larger type, as in llama-quantize: their rows are no "
                 "multiple of 256, or of 32"));
  }
  if (requantised > 0) {
    job.plan.warnings.push_back(sentence(requantised,
                                         " tensors are quantised already, and lose more by being "
                                         "requantised. Start from 16 or 32 bits if you can"));
  }
}

std::string usual_dtype(const Tensors& tensors) {
  const auto is_bf16 = [](const auto& each) {
    return each.second.rank() > 1 && each.second.dtype() == "BF16";
  };
  return std::ranges::any_of(tensors, is_bf16) ? "BF16" : "F16";
}

}  // namespace

std::vector<std::string> gguf_quantizations() {
  std::vector<std::string> names;
  for (const Mix& mix : mixes) {
    if (is_packed(mix.type)) names.emplace_back(mix.name);
  }
  return names;
}

void choose_types(Job& job) {
  std::string asked = job.input.dtype() + job.input.quantize();
  if (asked != job.input.dtype() && asked != job.input.quantize())
    refuse("--quantize chooses the type of every tensor of a GGUF file. Leave out --dtype");
  job.plan.folder = Folder{.weights = "model.gguf"};
  job.plan.fixes_types = true;
  if (asked.empty() && job.input.source() == "gguf") return;
  if (asked.empty()) asked = is_adapter(job.input) ? "F32" : usual_dtype(job.tensors);
  const auto* mix = std::ranges::find(mixes, asked, &Mix::name);
  if (mix == mixes.end()) refuse("llama.cpp computes in no type ", asked, ". Give --dtype f16, bf16 or f32");
  if (is_packed(mix->type)) {
    quantise_all(job, *mix);
  } else {
    for (const auto& [name, tensor] : job.tensors)
      job.tensors.set(name, as_chosen(job, name, tensor, is_always_f32(name, tensor) ? "F32" : mix->type));
  }
  if (std::ranges::any_of(job.tensors, [](const auto& each) { return each.second.dtype() == "MXFP4"; }))
    job.plan.notes.emplace_back("tensors in MXFP4 keep that type. --dequantize lets them take another");
  job.plan.typed_metadata.try_emplace("general.file_type", TypedValue{"u32", mix->file_type});
  job.plan.typed_metadata["general.quantization_version"] = {"u32", 2};
}

}  // namespace language_models
