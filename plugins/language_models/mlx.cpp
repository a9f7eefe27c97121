// A folder for mlx-lm: transformers' names but for the experts', and a configuration that omits nothing.
#include "language_models/steps.hpp"

namespace language_models {
namespace {

constexpr int64_t group_size = 64;
constexpr std::string_view weight_ending = ".weight";

// FP8 arrives as F32, and so do GGUF's vectors. MLX would then compute in F32 from there on.
void cast_for_mlx(Job& job) {
  const std::string asked = job.input.dtype();
  const std::string usual = job.tensors.require(job.architecture.embedding).dtype();
  if (!asked.empty() && asked != "F32" && asked != "F16" && asked != "BF16")
    refuse("mlx-lm computes in no type ", asked, ". Give --dtype f16, bf16 or f32");
  size_t narrowed = 0;
  for (const auto& [name, tensor] : job.tensors) {
    const std::string own = tensor.dtype();
    if (!own.starts_with('F') && own != "BF16")
      refuse(quote(tensor.name()), " is ", own, ", but a floating-point type was expected");
    if (own.starts_with("F8") && asked.empty())
      refuse(quote(tensor.name()), " is ", own,
             " without a scale. If it needs none, give --dtype f16, bf16 or f32");
    if (job.input.keeps_dtype(name) && !own.starts_with("F8")) continue;
    const bool was_widened = job.input.source() == "gguf" || name.ends_with("_proj.weight");
    const bool narrows = asked.empty() && was_widened && own == "F32" && usual.ends_with("F16");
    narrowed += narrows ? 1 : 0;
    if (narrows || !asked.empty()) job.tensors.set(name, cast(tensor, narrows ? usual : asked));
  }
  if (narrowed > 0)
    job.plan.notes.push_back(sentence(narrowed, " tensors go from F32 to the embedding's ", usual));
}

void quantise_for_mlx(Job& job, int64_t bits) {
  Json& described = job.config["quantization"];
  described = {{"group_size", group_size}, {"bits", bits}, {"mode", "affine"}};
  const std::string_view finer = job.architecture.mlx_eight_bits;
  size_t left = 0;
  for (const auto& [name, tensor] : Tensors(job.tensors)) {
    if (tensor.rank() < 2 || !name.ends_with(weight_ending) || job.input.keeps_dtype(name)) continue;
    if (tensor.shape().back() % group_size != 0) {
      ++left;
      continue;
    }
    const std::string module = name.substr(0, name.size() - weight_ending.size());
    const bool is_finer = !finer.empty() && module.ends_with(finer);
    if (is_finer) described[module] = {{"group_size", group_size}, {"bits", 8}};
    const AffineTensors parts = quantize_affine(tensor, is_finer ? 8 : bits, group_size);
    job.tensors.set(name, parts.codes);
    job.tensors.add(module + ".scales", cast(parts.scales, tensor.dtype()));
    job.tensors.add(module + ".biases", cast(parts.biases, tensor.dtype()));
  }
  if (left > 0)
    job.plan.notes.push_back(
        sentence(left, " matrices are not quantised: their rows are no multiple of ", group_size));
}

}  // namespace

void write_mlx(Job& job) {
  const Architecture& architecture = job.architecture;
  for (const Key& key : architecture.keys) {
    if (!job.has(key.config)) continue;
    Json& value = job.config[std::string(key.config)];
    value = checked_one(value, key.type, sentence(job.origin, " has ", key.config));
  }
  warn_of_unknown_keys(job);
  if (architecture.to_mlx != nullptr) architecture.to_mlx(job);
  check_fixed(job, architecture.fixed_in_mlx, "mlx-lm");
  if (has_rope(architecture)) check_rope_for_mlx(job);
  // Neither the model's own code nor its quantisation comes along.
  for (const char* key : {"auto_map", "quantization_config"}) job.config.erase(key);

  if (!architecture.experts.module.empty()) stack_experts_for_mlx(job);
  cast_for_mlx(job);
  if (const std::string asked = job.input.quantize(); !asked.empty())
    quantise_for_mlx(job, asked == "q4" ? 4 : 8);
  job.plan.fixes_types = true;
  job.plan.metadata["format"] = "mlx";
  job.plan.folder = transformers_folder(job);
}

}  // namespace language_models
