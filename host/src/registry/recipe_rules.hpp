#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <weightport/sdk/rules.hpp>

#include "base/fields.hpp"

namespace weightport {

// Throws for a name, a prefix or a mark that is longer than any model's.
void check_length_of_name(std::string_view name);

// Reads the "rules" lists of one recipe. Each JSON field is one call of the SDK.
class RuleReader {
 public:
  // Throws an Error that starts with the rule's number: "rule 3.2" is the second in the third's group.
  void read(const Json::array_t& list, const sdk::Rules& table, const std::string& group = "");

  bool has_symbol(const std::string& symbol) const { return symbols_.contains(symbol); }

 private:
  void read_rule(const Json& json, const sdk::Rules& table);
  void read_modifiers(Fields& fields, sdk::Rule rule);
  void read_move(const Json& json, sdk::Rule rule);
  std::vector<sdk::Dim> read_sizes(Fields& fields, std::string_view key, std::size_t most);
  sdk::Dims read_shape(Fields& fields, std::string_view key);

  std::set<std::string> symbols_;
  std::size_t bytes_ = 0;  // roughly, of the checked rules
};

}  // namespace weightport
