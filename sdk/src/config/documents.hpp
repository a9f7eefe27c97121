// The configurations that lie beside an input and in --base.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/config_table.hpp>

namespace weightport::sdk::detail {

struct Document {
  size_t column;
  std::string name;  // for messages
  bool is_base;
  const Json* written;  // as the file has it
  Json values;          // tidied

  std::vector<std::string> usual_keys{};  // those of `values` that only its architecture's name implies
  std::string doubt{};                    // why it may describe a look-alike
  std::shared_ptr<const Json> made{};     // holds `written`, where no file does

  // The host marks what an extension wrote, in which a key that is absent may have any value.
  bool is_partial() const { return values.contains("_partial"); }
};

struct Documents {
  // The source layout's own, other layouts' beside it, then those of --base with the target's first.
  std::vector<Document> found;
  // Files beside the input that call themselves another model's, each with what says so.
  std::vector<std::pair<Document, std::string>> passed_over;
};

Documents find_documents(const ConfigTable& table, const Input& input);

// What timm's training script saved beside the weights, as its config.json would say it. Null if it did not.
Json timm_training_run(const Input& input);

// Fills in a document of a timm_column from its file. False if that is not timm's.
bool read_timm_document(const ConfigColumn& column, Document& document);

// Where a file of timm's has its labels and says how images are prepared. Older ones are flat.
const Json& timm_pretrained(const Json& file);
const Json& timm_pretrained(Json&& file) = delete;

// Those of which no column that reads the same file has heard.
std::vector<std::string> unknown_keys(const ConfigTable& table, const Document& document);

// Whether a column lists the key beside its rows.
bool is_harmless(const ConfigColumn& column, std::string_view key);

}  // namespace weightport::sdk::detail
