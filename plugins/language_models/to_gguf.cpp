#include <array>
#include <cmath>

#include "language_models/steps.hpp"

namespace language_models {
namespace {

// As llama.cpp's converter rounds it: "135M", "7.2B".
std::string rounded_count(double count) {
  constexpr std::array units{'K', 'M', 'B', 'T'};
  size_t unit = 0;
  count /= 1000;
  for (; count > 1000 && unit + 1 < units.size(); ++unit) count /= 1000;
  const int decimals = count < 0.5 ? 2 : count < 9.5 ? 1 : 0;
  std::array<char, 320> digits{};
  char* end =
      std::to_chars(digits.data(), digits.data() + digits.size(), count, std::chars_format::fixed, decimals)
          .ptr;
  return std::string(digits.data(), end) + units[unit];
}

// With experts, their number times the size of a model that has one.
std::string size_label(const Tensors& tensors) {
  double parameters = 0;
  int64_t experts = 0;
  for (const auto& [name, tensor] : tensors) {
    const bool is_stack = has_part(name, "_exps.");
    if (is_stack) experts = tensor.size(0);
    double elements = 1;
    for (size_t axis = is_stack ? 1 : 0; axis < tensor.rank(); ++axis)
      elements *= static_cast<double>(tensor.size(axis));
    parameters += elements;
  }
  return (experts > 0 ? sentence(experts, "x") : "") + rounded_count(parameters);
}

// llama.cpp's programs start from these.
void put_sampling(Job& job) {
  const char* file = "generation_config.json";
  const Json& generation =
      job.input.config(file).is_null() ? job.input.base_config(file) : job.input.config(file);
  if (const Json& count = member(generation, "top_k"); count.is_number_unsigned() && count <= INT32_MAX)
    job.plan.typed_metadata["general.sampling.top_k"] = {"i32", count};
  for (const auto& [key, name] : {std::pair{"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}}) {
    const Json& value = member(generation, key);
    if (value.is_number() && std::isfinite(value.get<float>()))
      job.plan.typed_metadata[sentence("general.sampling.", name)] = {"f32", value.get<double>()};
  }
}

void put_keys(Job& job) {
  for (const Key& key : job.architecture.keys) {
    if (key.gguf.empty()) continue;
    if (key.config.empty()) {
      job.put(key.gguf, key.type, told_by_tensors(key, job.model));
    } else if (job.has(key.config) || key.if_absent != "null") {
      const Json& value = member(job.config, key.config);
      job.put(key.gguf, key.type, checked_one(value, key.type, sentence(job.origin, " has ", key.config)));
    }
  }
}

// llama.cpp strips the spaces next to special tokens in a model whose name has one of these words.
std::string_view stripping_by(const Json& name) {
  std::string text = name.is_string() ? name.get<std::string>() : "";
  for (char& each : text) {
    if (each >= 'A' && each <= 'Z') each = static_cast<char>(each - 'A' + 'a');
  }
  if (has_part(text, "phi-3") || has_part(text, "phi3")) return "Phi-3";
  return has_part(text, "modern-bert") ? "modern-bert" : "";
}

}  // namespace

void rename_model(Job& job, const Json& old_name) {
  const auto name = job.input.setting<std::string>("name");
  if (!name) return;
  const std::string_view needed = stripping_by(old_name);
  const std::string_view given = stripping_by(*name);
  if (given != needed && !is_adapter(job.input)) {
    job.plan.inexact.push_back(sentence(
        "--set gives name = ", shown(*name), ", but llama.cpp ",
        needed.empty()
            ? sentence("takes such a name for the tokenizer of ", given,
                       ", and then cuts text otherwise or cannot load the file")
            : sentence("cuts text as this tokenizer does only where the name contains ", quote(needed))));
  }
  job.plan.typed_metadata["general.name"] = {"string", *name};
}

void put_general(Job& job, std::string_view type) {
  auto& metadata = job.plan.typed_metadata;
  metadata["general.architecture"] = {"string", job.architecture.gguf};
  metadata["general.type"] = {"string", type};
  // Never from a path, so that the same model gives the same bytes anywhere.
  const std::string label = type == "model" ? size_label(job.tensors) : "LoRA";
  if (type == "model") metadata["general.size_label"] = {"string", label};
  metadata.try_emplace("general.name", TypedValue{"string", sentence(job.architecture.title, " ", label)});
  rename_model(job, metadata["general.name"].value);
}

void write_gguf(Job& job) {
  const Architecture& architecture = job.architecture;
  job.model.tensors = std::move(job.tensors);
  job.tensors = tables_of(job).write(job.input, job.model).tensors;
  job.model.tensors = {};  // their memory is then the tokenizer's
  if (architecture.to_gguf != nullptr) architecture.to_gguf(job);
  put_keys(job);
  if (has_rope(architecture)) write_rope(job);
  std::erase_if(job.plan.typed_metadata, [](const auto& entry) { return entry.second.type.empty(); });
  check_fixed(job, architecture.fixed_in_gguf, "llama.cpp");
  warn_of_unknown_keys(job);
  for (const Need& each : job.assumed)
    job.plan.notes.push_back(sentence("assumed ", each.setting, " = ",
                                      shown(member(job.config, each.setting)), ": ", each.reason));
  if (job.input.file("modules.json") &&
      !job.plan.typed_metadata.contains(sentence(architecture.gguf, ".pooling_type")))
    job.plan.warnings.emplace_back(
        "modules.json makes it an embedding model, but its pooling is not written");

  job.config["model_type"] = architecture.model_type;
  add_tokenizer_metadata(job.input, job.tensors.require("token_embd.weight").size(0), job.config, job.plan);
  put_general(job, "model");
  put_sampling(job);
  choose_types(job);
}

}  // namespace language_models
