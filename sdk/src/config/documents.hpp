// The configurations that lie beside an input and in --base.
#pragma once

#include <string>
#include <vector>
#include <weightport/sdk/config_table.hpp>

namespace weightport::sdk::detail {

struct Document {
  size_t column;
  std::string name;  // for messages
  bool is_base;
  const Json* written;  // as the file has it
  Json values;          // tidied
};

struct Documents {
  // The source layout's own, other layouts' beside it, then those of --base with the target's first.
  std::vector<Document> found;
  std::vector<std::string> notes;  // of files that describe another model
};

Documents find_documents(const ConfigTable& table, const Input& input);

// Those of which no column that reads the same file has heard.
std::vector<std::string> unknown_keys(const ConfigTable& table, const Document& document);

// Whether a column lists the key beside its rows.
bool is_harmless(const ConfigColumn& column, std::string_view key);

}  // namespace weightport::sdk::detail
