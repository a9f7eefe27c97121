// From a tokenizer's files to a Tokenizer. The steps stand in the order in which they run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>
#include <weightport/sdk/plan.hpp>

#include "tokenizer/vocabulary.hpp"

namespace weightport::sdk::detail::tokenizing {

// The input's folder, or --base.
struct Place {
  const Input* input;
  bool is_base;

  std::optional<std::string_view> file(const std::string& name) const {
    return is_base ? input->base_file(name) : input->file(name);
  }
  const Json& json(std::string_view name) const {
    return is_base ? input->base_config(name) : input->config(name);
  }
};

struct AddedToken {
  std::string text;
  bool special = false;
  bool lstrip = false;
  bool rstrip = false;
  bool single_word = false;
  bool normalized = false;
};

// The ids that a post-processor puts around a text.
struct Frame {
  std::vector<size_t> before{};
  std::vector<size_t> after{};
};

struct Reading {
  Place place;
  size_t rows;
  const Json* model_config;
  Plan* plan;

  Tokenizer tokenizer{};
  std::map<size_t, AddedToken> added{};
  std::optional<Frame> frame{};                      // only tokenizer.json has one
  std::map<std::string, std::string> usual_names{};  // by role, for where the files name none
  bool ignore_merges = false;
  bool normalizer_prepends = false;

  // A member of tokenizer_config.json.
  const Json& setting(std::string_view key) const { return member(place.json("tokenizer_config.json"), key); }
  std::string_view model_type() const;

  template <class... Parts>
  void inexact(const Parts&... parts) const {
    plan->inexact.push_back(sentence(parts...));
  }
  template <class... Parts>
  void warn(const Parts&... parts) const {
    plan->warnings.push_back(sentence(parts...));
  }
};

// Whether the place has a vocabulary in a form that can be read.
bool has_tokenizer(const Place& place);

// Settles the place, and reads the vocabulary and how text is cut for it.
void read_vocabulary(Reading& reading);

// The tokens of the place, however text is cut for them.
void read_bare_vocabulary(Reading& reading);

// Those of tokenizer.json.
void read_added_tokens(const Json& file, Reading& reading);

// What tokenizer.json says beside the vocabulary and the merges, which must be read already.
void read_pipeline(const Json& file, Reading& reading);

// An entry of `added_tokens` or of `added_tokens_decoder`.
AddedToken added_token(const Json& entry);

void read_chat_templates(Reading& reading);

// Puts the added tokens into the vocabulary, which then has an entry for each row, and gives out the roles
// that the files name. Gives the ids of the tokens that are present.
TokenIds place_added_tokens(Reading& reading);

// The remaining roles, what is put around a text, and where generation stops.
void settle_special_ids(const TokenIds& ids, Reading& reading);

// The files of a tokenizer that hold no vocabulary, as far as the place has them.
std::vector<std::string> settings_files_in(const Place& place);

// Where the tokenizer has been read from --base: whether the input tells of another.
void check_base_suits_input(const Reading& base);

// On the way back, where --base's tokenizer is copied: whether it is the file's own.
void check_base_suits_file(const Input& input, const Tokenizer& own, Plan& plan);

}  // namespace weightport::sdk::detail::tokenizing
