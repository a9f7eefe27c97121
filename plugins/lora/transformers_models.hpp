// How a model of transformers, on which PEFT trains, differs from its own file.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>
#include <weightport/sdk.hpp>
#include <weightport/sdk/merge.hpp>

namespace lora {

using namespace weightport::sdk;

// As the model without PEFT's wrappers names it.
std::string unwrapped_name(std::string name);

// A trainer's whole state has the untrained module beside each of `modules_to_save`.
bool is_frozen_copy(std::string_view name);

// Whether it is the token embedding, or of the language model's head.
bool has_a_row_for_each_token(std::string_view name);

// A class's names differ from its file's by the prefix of the model under a head, or as transformers 5 has
// moved modules.
class NamesInFile {
 public:
  explicit NamesInFile(const Base& base);

  // Nothing unless the file has just one tensor that the class may know by this name.
  std::optional<std::string> find(const std::string& name) const;

 private:
  std::optional<std::string> find_under_any_prefix(const std::string& name) const;

  const Base& base_;
  std::set<std::string> modules_;  // the first parts of its names, with their dots
};

// Whether a linear layer is stored as [in, out]. Nothing where the configuration does not tell.
std::optional<bool> is_conv1d(const std::string& weight, const Json& config);

// The token embedding and the head, where the class has one matrix for both.
class Ties {
 public:
  // Gives the base a head, if its file leaves that out.
  Ties(const Input& adapter, Base& base);

  // Refuses a merge that would part them, and takes that head out again.
  void settle(Merge& merge) const;

  // Under --set tie_word_embeddings=false, gives the model a head of its own. Whether it did.
  bool part_if_asked(Merge& merge) const;

 private:
  bool can_part() const;

  const Input& adapter_;
  const Base& base_;
  std::vector<std::string> names_;  // none if nothing is tied
  std::string added_head_;
  bool is_stated_ = false;  // otherwise they are tied only if they are equal
};

}  // namespace lora
