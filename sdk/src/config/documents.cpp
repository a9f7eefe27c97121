#include "config/documents.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "config/values.hpp"

namespace weightport::sdk::detail {
namespace {

// Why the values are not of this column's kind; empty if they are. Without a mark, one of the table's keys
// will do, so that a file written by hand counts and a trainer's does not.
std::string objection_to(const ConfigTable& table, size_t column, const Json& values) {
  const Json& marks = table.columns[column].marks;
  bool is_recognised = table.columns[column].file.empty();
  for (const auto& [key, accepted] : marks.items()) {
    const Json& value = value_at(values, key);
    if (value.is_null()) continue;
    if (std::find(accepted.begin(), accepted.end(), value) == accepted.end())
      return sentence("it has ", key, " = ", abridged(value));
    is_recognised = true;
  }
  for (const ConfigRow& row : table.rows) {
    const std::string& key = row.keys[column].name;
    is_recognised = is_recognised || (!key.empty() && !value_at(values, key).is_null());
  }
  for (const auto& [key, usual] : table.columns[column].exclusive.items())
    is_recognised = is_recognised || values.contains(key);
  return is_recognised ? "" : "it has none of this model's keys";
}

// A model around this one keeps its configuration as one member, such as backbone_config.
const Json& part_of(const Json& whole, const ConfigColumn& column) {
  const Json& types = member(column.marks, "model_type");
  const auto is_ours = [&](const Json& values) {
    return std::find(types.begin(), types.end(), member(values, "model_type")) != types.end();
  };
  const bool has_one = !is_ours(whole) && std::count_if(whole.begin(), whole.end(), is_ours) == 1;
  return has_one ? *std::find_if(whole.begin(), whole.end(), is_ours) : whole;
}

std::optional<Document> document_of(const ConfigColumn& column, const Input& input, size_t index,
                                    bool is_base) {
  const bool is_file = !column.file.empty();
  if (!is_file && (is_base || column.wrapped.empty())) return std::nullopt;
  const Json& written = !is_file  ? input.value(column.wrapped)
                        : is_base ? input.base_config(column.file)
                                  : input.config(column.file);
  if (!column.timm_architectures.is_null() && !is_base && !written.contains("architecture")) {
    const auto run = std::make_shared<const Json>(timm_training_run(input));
    return Document{.column = index,
                    .name = "the checkpoint",
                    .is_base = false,
                    .written = run.get(),
                    .values = {},
                    .made = run};
  }
  if (!written.is_object()) return std::nullopt;
  const Json& own = part_of(written, column);
  return Document{index, (is_base ? "--base's " : "") + column.file + column.wrapped, is_base, &own, own};
}

void add_document(const ConfigTable& table, const Input& input, size_t index, bool is_base, Documents& out) {
  const ConfigColumn& column = table.columns[index];
  std::optional<Document> found = document_of(column, input, index, is_base);
  if (!found) return;
  Document& document = *found;
  const bool is_timms = !column.timm_architectures.is_null();
  if (is_timms && !read_timm_document(column, document)) return;
  if (table.tidy != nullptr) table.tidy(input, column.layout, document.values);
  const std::string objection = is_timms ? "" : objection_to(table, index, document.values);
  if (objection.empty()) {
    out.found.push_back(std::move(document));
    return;
  }
  const auto is_same = [&](const auto& other) { return other.first.name == document.name; };
  if (std::ranges::none_of(out.passed_over, is_same))
    out.passed_over.emplace_back(std::move(document), objection);
}

std::vector<size_t> columns_from(const ConfigTable& table, const std::string& first) {
  std::vector<size_t> order(table.columns.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](size_t index) { return table.columns[index].layout == first; });
  return order;
}

void add_unknown_keys(const ConfigTable& table, const ConfigColumn& own, const Json& values,
                      const std::string& prefix, std::vector<std::string>& out) {
  for (const auto& [name, value] : values.items()) {
    const std::string key = prefix + name;
    const std::string inside = key + ".";
    bool is_known = value.is_null() || key == "_partial";
    bool holds_known = false;
    for (size_t index = 0; index < table.columns.size(); ++index) {
      const ConfigColumn& column = table.columns[index];
      if (column.file != own.file || column.wrapped != own.wrapped || column.is_written != own.is_written)
        continue;
      is_known = is_known || is_harmless(column, key) || column.marks.contains(key) ||
                 column.constants.contains(key) || column.exclusive.contains(key);
      for (const ConfigRow& row : table.rows) {
        is_known = is_known || row.keys[index].name == key;
        holds_known = holds_known || row.keys[index].name.starts_with(inside);
      }
    }
    if (is_known) continue;
    if (holds_known && value.is_object()) {
      add_unknown_keys(table, own, value, inside, out);
    } else {
      out.push_back(key);
    }
  }
}

}  // namespace

Documents find_documents(const ConfigTable& table, const Input& input) {
  for (const ConfigRow& row : table.rows) {
    if (row.keys.size() != table.columns.size()) misuse("a configuration row needs one key for each column");
  }
  Documents documents;
  for (const size_t index : columns_from(table, input.source()))
    add_document(table, input, index, false, documents);
  for (const size_t index : columns_from(table, input.target()))
    add_document(table, input, index, true, documents);

  // Two libraries may give their files one name.
  std::erase_if(documents.passed_over, [&](const auto& each) {
    return std::ranges::count(documents.found, each.first.name, &Document::name) > 0;
  });
  for (const auto& [document, objection] : documents.passed_over) {
    if (document.is_base) refuse(document.name, " describes another model: ", objection);
  }
  return documents;
}

std::vector<std::string> unknown_keys(const ConfigTable& table, const Document& document) {
  std::vector<std::string> keys;
  add_unknown_keys(table, table.columns[document.column], document.values, "", keys);
  std::erase_if(keys,
                [&](const std::string& key) { return std::ranges::count(document.usual_keys, key) > 0; });
  return keys;
}

bool is_harmless(const ConfigColumn& column, std::string_view key) {
  const auto matches = [&](std::string_view pattern) {
    return pattern.ends_with('*') ? key.starts_with(pattern.substr(0, pattern.size() - 1)) : key == pattern;
  };
  return std::ranges::any_of(column.harmless, matches) || std::ranges::any_of(column.of_the_files, matches);
}

}  // namespace weightport::sdk::detail
