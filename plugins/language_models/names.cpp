// The forms in which one model's tensors are stored, brought to the one that the rules read.
#include <array>

#include "language_models/steps.hpp"

namespace language_models {
namespace {

// Each stands for "model." in a multimodal release.
const Names language_prefixes{"language_model.model.", "model.language_model.model.",
                              "model.language_model."};

const Names towers{"vision_tower.*", "vision_model.*", "visual.*",      "multi_modal_projector.*",
                   "audio_tower.*",  "embed_vision.*", "embed_audio.*", "vision_embedder.*"};

std::vector<std::string> names_in(const Tensors& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

void keep_the_text_part(Tensors& tensors) {
  for (const std::string& name : names_in(tensors)) {
    const std::string_view inner =
        std::string_view(name).substr(name.starts_with("model.") ? sizeof "model." - 1 : 0);
    if (is_among(towers, inner)) {
      tensors.drop(name, "only the language model is converted");
    } else {
      tensors.rename(name, plain_name(name));
    }
  }
}

void restore_prefix(Tensors& tensors, const Architecture& architecture) {
  for (const std::string& name : names_in(tensors)) {
    if (name != architecture.head) tensors.rename(name, sentence(architecture.optional_prefix, name));
  }
}

void merge_embeddings(Job& job) {
  const std::string embedding(job.architecture.embedding);
  for (const std::string_view name : job.architecture.embedding_copies) {
    if (!job.tensors.contains(embedding)) job.tensors.rename(name, embedding);
    const std::optional<Tensor> copy = job.tensors.find(name);
    if (copy && !job.input.equal(*copy, job.tensors.require(embedding)))
      refuse(quote(name), " differs from ", quote(job.tensors.require(embedding).name()),
             ", to which it is tied");
    job.tensors.drop(name, "it is the embedding again");
  }
}

std::string expert_name(std::string_view module, int64_t expert, std::string_view matrix) {
  return sentence(module, ".experts.", expert, ".", matrix, ".weight");
}

// A header of a few bytes can claim any number of them.
void unstack(Tensors& tensors, const Tensor& stack, std::string_view module, std::string_view matrix) {
  constexpr int64_t most_experts = 4096;
  constexpr size_t most_tensors = 500'000;
  if (stack.rank() != 3 || stack.size(0) < 1 || stack.size(0) > most_experts ||
      tensors.size() > most_tensors) {
    refuse(quote(stack.name()), " has shape ", stack.shape(), ", but a stack of up to ", most_experts,
           " matrices was expected, and ", most_tensors, " in all");
  }
  for (int64_t i = 0; i < stack.size(0); ++i)
    tensors.add(expert_name(module, i, matrix),
                reshape(slice(stack, 0, i, i + 1), {stack.size(1), stack.size(2)}));
}

void separate_experts(Tensors& tensors, const Architecture& architecture) {
  const Experts& experts = architecture.experts;
  const std::vector<std::pair<std::string_view, Names>> stacks{
      {"experts.gate_up_proj", {experts.gate, experts.up}},
      {"experts.down_proj", {experts.down}},
      {"switch_mlp.gate_proj.weight", {experts.gate}},
      {"switch_mlp.up_proj.weight", {experts.up}},
      {"switch_mlp.down_proj.weight", {experts.down}}};
  for (const std::string& name : names_in(tensors)) {
    const size_t dot = name.find('.', architecture.blocks.size());
    if (!name.starts_with(architecture.blocks) || dot == std::string::npos) continue;
    const std::string module = sentence(name.substr(0, dot + 1), experts.module);
    // transformers 5 calls the module "mlp" in every model.
    const std::string_view inside = std::string_view(name).substr(name.find('.', dot + 1) + 1);
    if (!name.starts_with(module + ".") && !name.substr(dot).starts_with(".mlp.")) continue;
    if (inside == "gate.weight") tensors.rename(name, module + ".gate.weight");
    for (const auto& [stack, matrices] : stacks) {
      if (inside != stack) continue;
      const std::vector<Tensor> parts = split(tensors.require(name), matrices.size(), 1);
      for (size_t i = 0; i < parts.size(); ++i) unstack(tensors, parts[i], module, matrices[i]);
      tensors.drop(name, "it is cut into its experts");
    }
  }
}

}  // namespace

std::string_view language_prefix(const Input& input) {
  for (const std::string_view prefix : language_prefixes) {
    if (!input.under(prefix).empty()) return prefix;
  }
  return {};
}

std::string plain_name(std::string_view name) {
  for (const std::string_view prefix : language_prefixes) {
    if (name.starts_with(prefix)) {
      name.remove_prefix(prefix.size());
      return sentence(name.starts_with("lm_head.") ? "" : "model.", name);
    }
  }
  constexpr std::string_view outer = "language_model.";
  return std::string(name.starts_with(outer) ? name.substr(outer.size()) : name);
}

void tidy_names(Job& job) {
  const Architecture& architecture = job.architecture;
  if (!language_prefix(job.input).empty()) keep_the_text_part(job.tensors);
  if (job.input.under(architecture.optional_prefix).empty()) restore_prefix(job.tensors, architecture);
  for (const auto& [name, tensor] : job.tensors) {
    // It sorts before the `.scales` of its module.
    if (name.ends_with(".qweight"))
      refuse(quote(tensor.name()),
             " is quantised by GPTQ or AWQ, which is not converted. Give the original model");
    if (name.ends_with(".scales") && job.input.source() == "mlx")
      refuse("it is quantised, as ", quote(tensor.name()), " shows. Add --dequantize");
  }
  merge_embeddings(job);
  if (!architecture.experts.module.empty()) separate_experts(job.tensors, architecture);
}

void tie_head(Job& job) {
  const char* key = "tie_word_embeddings";
  const std::string embedding(job.architecture.embedding);
  const std::string_view head = job.architecture.head;
  if (head.empty()) return;
  if (job.flag(key) && !job.tensors.contains(embedding)) job.tensors.rename(head, embedding);
  const std::optional<Tensor> own = job.tensors.find(head);
  if (!own && job.has(key) && !job.flag(key)) refuse(quote(head), " is missing, and ", job.words_for(key));
  if (own && job.flag(key)) {
    if (!job.input.equal(*own, job.tensors.require(embedding))) {
      refuse(job.words_for(key), ", but ", quote(own->name()),
             " differs from the embedding. To keep both, give --set ", key, "=false");
    }
    job.tensors.drop(head, "it is tied to the embedding");
  }
  job.config[key] = !job.tensors.contains(head);
}

void stack_experts_for_mlx(Job& job) {
  const Experts& experts = job.architecture.experts;
  const std::array<std::pair<std::string_view, const char*>, 3> matrices{
      {{experts.gate, "gate_proj"}, {experts.up, "up_proj"}, {experts.down, "down_proj"}}};
  for (int64_t block = 0; block < job.model.count("n"); ++block) {
    const std::string module = sentence(job.architecture.blocks, block, ".", experts.module);
    for (const auto& [matrix, stacked] : matrices) {
      std::vector<Tensor> slices;
      while (const auto expert = job.tensors.find(expert_name(module, std::ssize(slices), matrix))) {
        job.tensors.drop(expert_name(module, std::ssize(slices), matrix), "it is stacked");
        slices.push_back(reshape(*expert, {1, expert->size(0), expert->size(1)}));
      }
      if (!slices.empty())
        job.tensors.add(sentence(module, ".switch_mlp.", stacked, ".weight"), concat(slices));
    }
  }
}

}  // namespace language_models
