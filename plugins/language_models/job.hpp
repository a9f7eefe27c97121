// One conversion on its way, as an architecture's hooks see it.
#pragma once

#include <set>

#include "language_models/architecture.hpp"

namespace language_models {

struct Job {
  const Input& input;
  const Architecture& architecture;
  Tensors tensors{};

  // The language model's own keys, with defaults and --set, in transformers 4's spelling: `rope_theta`,
  // `rope_local_base_freq`, `partial_rotary_factor`, and a `rope_scaling` that is null or has a `rope_type`.
  Json config = Json::object();
  std::string origin = "config.json";  // of `config`, for messages

  Model model{};  // its sizes, once the rules have read the tensors
  Plan plan{};    // but for its tensors

  std::set<std::string, std::less<>> taken{};      // the entries of GGUF's metadata that are understood
  std::set<std::string, std::less<>> defaulted{};  // the keys of `config` that its file lacks
  std::vector<Need> assumed{};
  std::vector<Need> folder_needs{};  // what only a folder's configuration lacks

  // Of `config`. The last three refuse a value of another kind; an absent flag is false.
  bool has(std::string_view key) const;
  int64_t count(std::string_view key) const;
  double number(std::string_view key) const;
  bool flag(std::string_view key) const;

  // The key of `config` that has this name in GGUF, or nothing.
  std::string_view key_for(std::string_view gguf) const;

  // "config.json has hidden_act = "relu""
  std::string words_for(std::string_view key) const;

  // Sets a key of `config` that the input does not tell, and reports it.
  void assume(const std::string& key, const Json& value, const std::string& reason);

  // An entry of the architecture's metadata, such as "attention.sliding_window": one value, or a list. The
  // first to put or omit a key wins, so a hook overrules the tables.
  void put(std::string_view key, Type type, const Json& value);
  void omit(std::string_view key);

  // The same of a GGUF input, or null. An entry that nothing takes makes the conversion inexact.
  Json take(std::string_view key, Type type);
};

// The value as that type has it. `what` leads a refusal: "config.json has head_dim".
Json checked_one(const Json& value, Type type, const std::string& what);

// The same, or of each value of a list.
Json checked(const Json& value, Type type, const std::string& what);

// For `from_gguf`: reads and drops a tensor that has a value above 0 for each pair of a head.
std::vector<double> take_rope_values(Job& job, std::string_view name);

// For messages: short, whatever the value.
std::string shown(const Json& value);

Json parsed(std::string_view json);
bool is_among(const Names& names, std::string_view name);
bool has_part(std::string_view text, std::string_view part);

}  // namespace language_models
