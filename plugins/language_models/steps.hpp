// The steps of a conversion. A source is read into transformers' names and keys, and the target is written
// from those.
#pragma once

#include <optional>

#include "language_models/job.hpp"

namespace language_models {

// recognition.cpp
struct Recognised {
  Match match{};
  const Architecture* architecture = nullptr;
};
Recognised recognise(const Input& input, const std::vector<Architecture>& architectures);
bool is_of_type(const Architecture& architecture, const Json& config);

// configuration.cpp
Json own_keys_of(const Architecture& architecture, Json config);
void read_config_file(Job& job);
void apply_settings(Job& job);
void ask_for_the_rest(Job& job);
void check_fixed(Job& job, std::string_view fixed_in_target, std::string_view runtime);
void warn_of_unknown_keys(Job& job);
Folder transformers_folder(const Job& job);

// names.cpp
std::string_view language_prefix(const Input& input);
std::string plain_name(std::string_view name);
void tidy_names(Job& job);
void tie_head(Job& job);
void stack_experts_for_mlx(Job& job);

// rope_spelling.cpp
bool has_rope(const Architecture& architecture);
void respell_rope(Json& config);
Json llama3_scaling(const Json& factor);
std::optional<Json> rope_scaling_set(const Input& input);

// rope.cpp
void write_rope(Job& job);
void check_rope_for_mlx(Job& job);
void read_rope(Job& job);
std::vector<double> assume_llama3_scaling(Job& job);  // gives the file's divisors, if it has any
void check_llama3_scaling(const Job& job, const std::vector<double>& divisors);

// family.cpp
bool is_told_by_tensors(const Key& key);
Json told_by_tensors(const Key& key, const Model& model);  // or null
Tables tables_of(const Job& job);
void read_tensors(Job& job);

// For a job that has transformers' names and what is known of its configuration.
Plan convert_tensors(Job job);

// to_gguf.cpp, from_gguf.cpp, types.cpp, mlx.cpp and adapter.cpp
void write_gguf(Job& job);
void put_general(Job& job, std::string_view type);
void rename_model(Job& job, const Json& old_name);  // by --set name
void read_gguf(Job& job);
void choose_types(Job& job);
std::vector<std::string> gguf_quantizations();
void write_mlx(Job& job);
bool is_adapter(const Input& input);
void write_adapter(Job& job);

}  // namespace language_models
