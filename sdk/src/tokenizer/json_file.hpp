// Reads tokenizer.json and vocab.json without making a tree of their long lists.
#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.hpp"

namespace weightport::sdk::detail::tokenizing {

struct JsonFile {
  Json rest;  // in which the vocabulary and the merges are empty
  std::vector<Token> tokens{};
  Json merges = Json::array();
};

// Refuses an id from `rows` on, before anything is allocated for it.
JsonFile read_json_file(std::string_view text, std::string_view name, size_t rows);

void check_vocabulary_fits(std::string_view file, size_t size, size_t rows);

}  // namespace weightport::sdk::detail::tokenizing
