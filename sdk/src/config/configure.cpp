#include <algorithm>
#include <utility>
#include <weightport/sdk/config_table.hpp>

#include "config/documents.hpp"
#include "config/values.hpp"

namespace weightport::sdk {
namespace detail {
namespace {

// A value for a row, and who says so.
struct Claim {
  Json value;
  std::string words;  // "config.json has hidden_act = "relu""
  std::string key{};  // empty where nobody wrote it down, and it is only a default
  bool is_set = false;
};

ConfigRow row_of_exclusive(const ConfigTable& table, size_t column, const std::string& key,
                           const Json& value) {
  ConfigRow row{.keys = std::vector<ConfigKey>(table.columns.size(), fixed(value))};
  row.keys[column] = {key, value};
  return row;
}

std::vector<std::string> settings_of(const ConfigRow& row) {
  std::vector<std::string> names{row.setting};
  for (const ConfigKey& key : row.keys) names.push_back(key.name);
  std::erase(names, "");
  return names;
}

// What shows the kind of value that --set must give.
Json example_of(const ConfigRow& row) {
  Json example = row.value.is_null() ? row.assumed : row.value;
  for (const ConfigKey& key : row.keys) {
    if (example.is_null()) example = key.implied;
  }
  return example;
}

// The row's value for a layout's word.
Json meaning_of(const ConfigKey& key, const Json& word, const std::string& claim) {
  if (key.words.empty()) return word;
  const auto found = std::ranges::find(key.words, word, &std::pair<Json, Json>::second);
  if (found == key.words.end()) refuse(claim, ", which this family does not know");
  return found->first;
}

// Nothing if the layout cannot say it.
std::optional<Json> word_for(const ConfigKey& key, const Json& value) {
  if (key.words.empty()) return std::make_optional<Json>(value);
  const auto found = std::ranges::find(key.words, value, &std::pair<Json, Json>::first);
  return found == key.words.end() ? std::nullopt : std::make_optional<Json>(found->second);
}

// The key by which `--set name=...` spells its value.
ConfigKey key_to_set(const ConfigRow& row, const std::string& name) {
  const auto found = std::ranges::find(row.keys, name, &ConfigKey::name);
  return name == row.setting || found == row.keys.end() ? ConfigKey() : *found;
}

// Null for a row that the tensors do not settle.
Json told_by(const Model& model, const ConfigRow& row) {
  if (row.size) return model.size(*row.size);
  return row.count.empty() ? row.value : Json(model.count(row.count));
}

std::string all_of(const std::vector<std::string>& keys) {
  constexpr size_t most = 20;
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(keys.size(), most); ++i) shown.push_back(abridged(keys[i]));
  return joined(shown, ", ") + (keys.size() > most ? sentence(" and ", keys.size() - most, " more") : "");
}

}  // namespace

class Configurator {
 public:
  Configurator(const ConfigTable& table, const Input& input)
      : table_(table),
        input_(input),
        source_(column_of(input.source())),
        target_(column_of(input.target())),
        changes_layout_(input.source() != input.target()),
        documents_(find_documents(table, input)),
        config_(input) {}

  Json stated(const ConfigRow& row) const {
    const std::vector<Claim> claims = claims_for(row);
    return claims.empty() ? Json() : checked(row, claims.front());
  }

  Config configure(const Model& model) {
    inherit();
    for (const auto& [document, objection] : documents_.passed_over)
      report_passed_over(document, objection, model);
    for (Document& document : documents_.found) doubt_architecture(document, model);
    for (const ConfigRow& row : table_.rows) {
      const Json told = told_by(model, row);
      told.is_null() ? choose(row, model) : derive(row, told);
    }
    for (size_t column = 0; column < table_.columns.size(); ++column) {
      for (const auto& [key, value] : table_.columns[column].exclusive.items())
        settle_exclusive(row_of_exclusive(table_, column, key, value));
    }
    report_unknown_keys();
    report_untold();
    return config_;
  }

 private:
  std::optional<size_t> column_of(const std::string& layout) const {
    const auto found = std::ranges::find(table_.columns, layout, &ConfigColumn::layout);
    if (found == table_.columns.end()) return std::nullopt;
    return static_cast<size_t>(found - table_.columns.begin());
  }

  static ConfigKey key_of(const ConfigRow& row, std::optional<size_t> column) {
    return column ? row.keys[*column] : ConfigKey();
  }

  // Starts from a configuration of the target's own kind, if there is one, with what is set beside the rows.
  void inherit() {
    if (!target_) return;
    const ConfigColumn& column = table_.columns[*target_];
    const auto own = std::ranges::find(documents_.found, *target_, &Document::column);
    if (own != documents_.found.end() && column.is_written) {
      inherited_ = &*own;
      Json values = *own->written;
      if (own->is_base || changes_layout_) {
        for (const std::string& key : column.of_the_files) values.erase(key);
      }
      config_ = Config(input_, values);
    }
    if (column.is_written) config_.file_ = column.file;
    config_.wrapped_ = column.wrapped;
    for (const auto& [key, value] : column.constants.items()) config_.values_[key] = value;
    for (const auto& [key, text] : input_.settings()) {
      const bool is_listed = std::ranges::find(column.harmless, key) != column.harmless.end();
      if (is_listed || column.constants.contains(key)) config_.put(key, *set_value(input_, key, Json()));
    }
  }

  // One with every size of these tensors is a subclass's, most likely, and what else it says would be lost.
  void report_passed_over(const Document& document, const std::string& objection, const Model& model) {
    constexpr int fewest_sizes = 3;
    int agreeing = 0;
    bool differs = false;
    for (const ConfigRow& row : table_.rows) {
      const std::string& key = row.keys[document.column].name;
      const Json told = told_by(model, row);
      if (key.empty() || told.is_null() || value_at(document.values, key).is_null() ||
          table_.columns[document.column].marks.contains(key))
        continue;
      const bool agrees = value_at(document.values, key) == told;
      agreeing += agrees ? 1 : 0;
      differs = differs || !agrees;
    }
    const std::string words = sentence(document.name, " is not used: ", objection);
    if (differs || agreeing < fewest_sizes) return config_.notes_.push_back(words);
    config_.inexact_.push_back(
        words +
        ". Yet it has this model's sizes. If the class computes as the usual one does, "
        "give it that name; if the file is another model's, move it away");
  }

  // A model that was built with other sizes than its architecture's may have other heads too.
  void doubt_architecture(Document& document, const Model& model) {
    if (changes_layout_ && !document.doubt.empty()) config_.inexact_.push_back(document.doubt);
    for (const ConfigRow& row : table_.rows) {
      const std::string& key = row.keys[document.column].name;
      if (std::ranges::count(document.usual_keys, key) == 0) continue;
      const Json told = told_by(model, row);
      const Json& usual = member(document.values, key);
      if (told.is_null() || word_for(row.keys[document.column], told) == usual) continue;
      if (key == "img_size") {
        document.values.erase(key);  // Nothing else depends on it.
        continue;
      }
      config_.notes_.push_back(sentence("the architecture in ", document.name, " is not used: it has ", key,
                                        " = ", abridged(usual), ", but the tensors give ", abridged(told)));
      for (const std::string& each : std::exchange(document.usual_keys, {})) document.values.erase(each);
      document.values["_partial"] = true;
    }
  }

  void report_untold() {
    if (!source_ || !changes_layout_ || table_.columns[*source_].untold.empty()) return;
    const auto tells = [](const Document& document) { return !document.is_partial(); };
    if (std::ranges::none_of(documents_.found, tells))
      config_.notes_.push_back(table_.columns[*source_].untold);
  }

  // In the order in which they count.
  std::vector<Claim> claims_for(const ConfigRow& row) const {
    std::vector<Claim> claims;
    const Json example = example_of(row);
    for (const std::string& name : settings_of(row)) {
      const ConfigKey key = key_to_set(row, name);
      if (const auto value =
              set_value(input_, name, key.words.empty() ? example : key.words.front().second)) {
        const std::string words = sentence("--set ", name, "=", abridged(*value));
        claims.push_back({meaning_of(key, *value, words), words, name, true});
      }
    }
    for (const bool is_base : {false, true}) {
      std::vector<Claim> defaults;
      for (const Document& document : documents_.found) {
        const ConfigKey& key = row.keys[document.column];
        if (document.is_base != is_base || key.name.empty()) continue;
        const ConfigColumn& column = table_.columns[document.column];
        if (is_base && std::ranges::count(column.of_the_files, key.name) > 0) continue;
        // The output's class is not the input's where a head was dropped.
        if (column.constants.contains(key.name) && !column.marks.contains(key.name)) continue;
        if (const Json& value = value_at(document.values, key.name); !value.is_null()) {
          const bool is_usual = std::ranges::count(document.usual_keys, key.name) > 0;
          const std::string words = sentence(is_usual ? "the architecture in " : "", document.name, " has ",
                                             key.name, " = ", abridged(value));
          claims.push_back({meaning_of(key, value, words), words, key.name});
        } else if (!key.implied.is_null() && !document.is_partial()) {
          defaults.push_back({key.implied, sentence(document.name, " lacks ", key.name, ", which is then ",
                                                    abridged(key.implied))});
        }
      }
      if (!is_base && !row.given.is_null())
        claims.push_back({row.given, sentence("the input gives ", abridged(row.given))});
      claims.insert(claims.end(), defaults.begin(), defaults.end());
    }
    return claims;
  }

  static Json checked(const ConfigRow& row, const Claim& claim) {
    if (claim.is_set && claim.value.is_null() && !example_of(row).is_null())
      refuse(claim.words, ": expected a value");
    if (!row.is_count && !row.divides) return claim.value;
    Json count = as_count(claim.value);
    if (count.is_null()) refuse(claim.words, ", but a whole number above 0 was expected");
    return count;
  }

  void take_settings(const ConfigRow& row, const std::vector<Claim>& claims) {
    for (const std::string& name : settings_of(row)) {
      config_.settable_.insert(name);
      config_.warnings_.erase(name);
    }
    if (claims.empty() || !claims.front().is_set) return;
    const Claim& first = claims.front();
    for (const Claim& other : claims) {
      if (other.value != first.value && other.is_set) refuse(first.words, " contradicts ", other.words);
      if (other.is_set) continue;
      if (other.value != first.value)
        config_.warnings_[first.key] =
            sentence(first.words, " overrules the model's own configuration: ", other.words);
      return;
    }
  }

  // Another spelling of the same value is left as it was inherited.
  void write(const ConfigRow& row, const Json& meaning) {
    const std::string key = key_of(row, target_).name;
    if (key.empty()) return;
    const Json value = word_for(key_of(row, target_), meaning).value_or(meaning);
    const bool is_spelt_otherwise = inherited_ != nullptr && value_at(inherited_->values, key) == value &&
                                    value_at(*inherited_->written, key) != value;
    if (!is_spelt_otherwise) place_of(config_.values_, key) = value;
  }

  // The other values of a file that describes another model are worth nothing, and may load cleanly.
  void derive(const ConfigRow& row, const Json& told) {
    std::vector<Claim> claims = claims_for(row);
    std::erase_if(claims, [](const Claim& claim) { return claim.key.empty(); });
    take_settings(row, claims);
    for (const Claim& claim : claims) {
      if (claim.is_set && claim.value == told) break;
      if (claim.is_set) refuse(claim.words, " contradicts the tensors, which give ", abridged(told));
      if (claim.value == told) continue;
      refuse(claim.words, ", but the tensors give ", abridged(told),
             ". If it is another model's, move it away; if it is this one's all the same, give --set ",
             claim.key, "=", told.is_string() ? told.get<std::string>() : abridged(told));
    }
    check_exact(row,
                {told, sentence("the tensors give ", settings_of(row).empty() ? "" : settings_of(row).back(),
                                " = ", abridged(told))});
    write(row, told);
  }

  void choose(const ConfigRow& row, const Model& model) {
    const int64_t multiple = row.divides ? model.size(*row.divides) : 0;
    const auto fits = [&](const Json& value) {
      return !row.divides || (!as_count(value).is_null() && multiple % as_count(value).get<int64_t>() == 0);
    };
    std::vector<Claim> claims = claims_for(row);
    std::erase_if(claims, [&](const Claim& claim) { return claim.key.empty() && !fits(claim.value); });
    take_settings(row, claims);
    const ConfigKey target = key_of(row, target_);
    if (!claims.empty()) {
      const Json value = checked(row, claims.front());
      if (!fits(value)) refuse(claims.front().words, ", which does not divide ", multiple);
      check_exact(row, claims.front());
      write(row, value);
    } else if (const ConfigKey source = key_of(row, source_); source.is_fixed && fits(source.implied)) {
      check_exact(row, {source.implied, sentence("the source acts on ", abridged(source.implied))});
      write(row, source.implied);
    } else if (target.is_fixed && !row.assumed.is_null()) {
      check_exact(row, {row.assumed, sentence(abridged(row.assumed), " is assumed (", row.reason, ")")});
    } else if (target.name.empty() || config_.values_.contains(target.name)) {
      return;  // Of no use, or inherited as null.
    } else if (!row.assumed.is_null() && fits(row.assumed)) {
      config_.assumed_.push_back({target.name, row.reason});
      write(row, row.assumed);
    } else {
      const bool has_own_reason = row.assumed.is_null() && !row.reason.empty();
      config_.need(row.setting.empty() ? target.name : row.setting,
                   (has_own_reason ? row.reason : "the tensors cannot tell " + target.name) +
                       (row.divides ? sentence("; it divides ", multiple) : ""));
    }
  }

  // Such a key is written only where it has something to say.
  void settle_exclusive(const ConfigRow& row) {
    const std::vector<Claim> claims = claims_for(row);
    take_settings(row, claims);
    if (claims.empty() || claims.front().key.empty()) return;
    check_exact(row, claims.front());
    write(row, claims.front().value);
  }

  void check_exact(const ConfigRow& row, const Claim& claim) {
    if (!changes_layout_) return;
    const auto differs = [&](const ConfigKey& key) { return key.is_fixed && key.implied != claim.value; };
    if (const ConfigKey target = key_of(row, target_); differs(target)) {
      config_.inexact_.push_back(sentence(claim.words, ", but the layout ", quote(input_.target()),
                                          " always acts as if it were ", abridged(target.implied)));
    } else if (!word_for(target, claim.value)) {
      config_.inexact_.push_back(
          sentence(claim.words, ", for which the layout ", quote(input_.target()), " has no ", target.name));
    } else if (const ConfigKey source = key_of(row, source_); differs(source) && !claim.key.empty()) {
      config_.warnings_.emplace(
          claim.key, sentence(claim.words, ". The output follows that, where the layout ",
                              quote(input_.source()), " acts as if it were ", abridged(source.implied)));
    }
  }

  void report_unknown_keys() {
    for (const Document& document : documents_.found) {
      const ConfigColumn& column = table_.columns[document.column];
      const bool is_carried_over = column.is_written && (!changes_layout_ || document.column == target_);
      if (document.is_base || is_carried_over) continue;
      const std::vector<std::string> keys = unknown_keys(table_, document);
      if (keys.empty()) continue;
      const std::string words =
          sentence(document.name, " has ", all_of(keys), ", which this family does not know and the layout ",
                   quote(input_.target()), " will not honour");
      if (column.ignores_unknown_keys || !changes_layout_) {
        config_.warnings_[document.name] = words;
      } else {
        config_.inexact_.push_back(words);
      }
    }
  }

  const ConfigTable& table_;
  const Input& input_;
  std::optional<size_t> source_;
  std::optional<size_t> target_;
  bool changes_layout_;
  Documents documents_;
  const Document* inherited_ = nullptr;
  Config config_;
};

}  // namespace detail

ConfigKey fixed(Json value) {
  ConfigKey key("", std::move(value));
  key.is_fixed = true;
  return key;
}

Config configure(const ConfigTable& table, const Input& input, const Model& model) {
  return detail::Configurator(table, input).configure(model);
}

Json stated(const ConfigTable& table, const Input& input, std::string_view key) {
  for (const ConfigRow& row : table.rows) {
    const std::vector<std::string> names = detail::settings_of(row);
    if (std::ranges::find(names, key) != names.end()) return detail::Configurator(table, input).stated(row);
  }
  return {};
}

}  // namespace weightport::sdk
