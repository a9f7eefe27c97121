#include "recipe/configuration.hpp"

#include <algorithm>

#include "tables/sizes.hpp"

namespace weightport::sdk::recipe {
namespace {

Json json_or_null(Fields& fields, std::string_view key) {
  const Json* value = fields.find(key);
  return value == nullptr ? Json() : *value;
}

// Each dot nests the value one level deeper.
std::string checked_key(std::string key) {
  constexpr int most_dots = 8;
  check_length(key);
  if (key.empty() || std::ranges::count(key, '.') > most_dots) misuse(excerpt(key), " cannot be a key");
  return key;
}

ConfigKey read_key(const Json& json) {
  if (json.is_string()) return {checked_key(json.get<std::string>()), Json()};
  Fields fields(json);
  ConfigKey key = json.contains("fixed")
                      ? fixed(json.at("fixed"))
                      : ConfigKey(checked_key(fields.text("name")), json_or_null(fields, "if_absent"));
  fields.find("fixed");
  fields.refuse_unknown();
  return key;
}

std::vector<ConfigKey> read_keys(Fields& fields, const std::vector<ConfigColumn>& columns) {
  const Json* common = fields.find("key");
  const Json::object_t& own = fields.object("keys");
  if (common == nullptr && own.empty()) misuse("it needs 'key' or 'keys'");
  std::vector<ConfigKey> keys(columns.size());
  for (size_t i = 0; common != nullptr && i < columns.size(); ++i) {
    if (!columns[i].file.empty() || !columns[i].wrapped.empty()) keys[i] = read_key(*common);
  }
  for (const auto& [layout, key] : own) {
    const auto column = std::ranges::find(columns, layout, &ConfigColumn::layout);
    if (column == columns.end()) misuse("there is no layout ", excerpt(layout));
    keys[static_cast<size_t>(column - columns.begin())] = key.is_null() ? ConfigKey() : read_key(key);
  }
  return keys;
}

// "C2" is one value of "C{s}".
bool is_a_symbol(const std::string& symbol, const RuleReader& rules) {
  return std::ranges::any_of(rules.symbols(), [&](const std::string& each) {
    std::vector<std::string> indices;
    const detail::Pattern pattern(each, indices);
    return pattern.match(symbol, indices.size()).has_value();
  });
}

std::optional<Dim> read_row_size(Fields& fields, std::string_view key, const RuleReader& rules) {
  const Json* json = fields.find(key);
  if (json == nullptr) return std::nullopt;
  Dim size = read_size(*json);
  for (const detail::Term& term : size.form().terms) {
    for (const std::string& symbol : term.symbols) {
      if (!is_a_symbol(symbol, rules)) misuse(excerpt(symbol), " is not a symbol in any rule's shape");
    }
  }
  return size;
}

void read_row(const Json& json, const RuleReader& rules, Configuration& configuration) {
  Fields fields(json);
  ConfigRow row{.keys = read_keys(fields, configuration.table.columns),
                .size = read_row_size(fields, "size", rules),
                .count = fields.text_or("count", ""),
                .value = json_or_null(fields, "value"),
                .setting = fields.text_or("setting", ""),
                .is_count = fields.flag_or("is_count", false),
                .divides = read_row_size(fields, "divides", rules),
                .assumed = json_or_null(fields, "assumed"),
                .reason = fields.text_or("because", "")};
  const std::string variant = fields.text_or("variant", "");
  fields.refuse_unknown();

  const auto is_given = [&](std::string_view key) { return fields.find(key) != nullptr; };
  if (std::ranges::count_if(std::array{"size", "count", "variant", "value"}, is_given) > 1) {
    misuse("it can have only one of size, count, variant and value");
  }
  const std::string index = row.count.substr(row.count.rfind(',') + 1);
  if (is_given("count") && !rules.indices().contains(index))
    misuse(excerpt(index), " is not an index in any rule");
  if (is_given("variant") && !rules.variants().contains(variant))
    misuse(excerpt(variant), " is not a variant of any rule");
  if (!row.assumed.is_null() && row.reason.empty()) misuse("what is assumed needs a 'because'");
  row.is_count = row.is_count || rules.symbols().contains(row.setting);
  configuration.table.rows.push_back(std::move(row));
  configuration.variants.push_back(variant);
}

bool is_told(const Dim& size, const Model& model) {
  try {
    model.size(size);
    return true;
  } catch (const detail::UnknownSize&) {
    return false;
  }
}

}  // namespace

ConfigColumn read_column(const std::string& layout, const Json* json) {
  if (json == nullptr) return {.layout = layout};
  Fields fields(*json);
  ConfigColumn column;
  if (json->contains("model_type") || json->contains("architecture")) {
    column = transformers_column(fields.text("model_type"), fields.text("architecture"));
  }
  column.layout = layout;
  column.file = fields.text_or("file", column.file);
  column.wrapped = fields.text_or("wrapped", "");
  if (column.file.empty() == column.wrapped.empty()) misuse("it needs either 'file' or 'wrapped'");
  column.constants.update(fields.object("constants"));
  column.exclusive.update(fields.object("exclusive"));
  for (const auto& [key, accepted] : fields.object("marks")) {
    if (!accepted.is_array()) misuse("the mark ", excerpt(key), " must be a list of values");
    column.marks[key] = accepted;
  }
  for (const auto& [key, value] : fields.object("exclusive")) checked_key(key);
  for (const std::string& key : fields.texts("harmless")) column.harmless.push_back(key);
  for (const std::string& key : fields.texts("of_the_files")) column.of_the_files.push_back(key);
  column.ignores_unknown_keys = fields.flag_or("ignores_unknown_keys", false);
  fields.refuse_unknown();
  return column;
}

void read_rows(const Json::array_t& rows, const RuleReader& rules, Configuration& configuration) {
  for (size_t i = 0; i < rows.size(); ++i) {
    within(sentence("configuration row ", i + 1), [&] { read_row(rows[i], rules, configuration); });
  }
}

ConfigTable table_for(const Configuration& configuration, const Model& model) {
  ConfigTable table = configuration.table;
  for (size_t i = 0; i < table.rows.size(); ++i) {
    ConfigRow& row = table.rows[i];
    if (!configuration.variants[i].empty()) row.value = model.is(configuration.variants[i]);
    if (row.size && !is_told(*row.size, model)) row.size.reset();
  }
  return table;
}

}  // namespace weightport::sdk::recipe
