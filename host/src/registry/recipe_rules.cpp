#include "registry/recipe_rules.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "tables/checked_rule.hpp"

namespace weightport {
namespace {

constexpr std::size_t longest_rule_name = 1000;
constexpr std::size_t most_rule_parts = 256;
constexpr std::size_t most_rule_axes = 16;
constexpr int deepest_rule_groups = 8;
constexpr std::size_t longest_size_text = 64;
constexpr std::size_t largest_checked_rules = 200'000'000;

constexpr std::array<std::string_view, 6> rule_verbs{"rename", "keep", "split", "join", "drop", "extra"};

// Sums of terms such as 3*D, G*G+1 and C{s}/2.
class SizeParser {
 public:
  explicit SizeParser(std::string_view text) : text_(text), left_(text) {}

  sdk::Dim parse() {
    if (text_.size() > longest_size_text) {
      fail(Failure::plugin, "the size {} is longer than {} characters", quote(text_), longest_size_text);
    }
    sdk::Dim sum = term();
    while (take('+')) sum = sum + term();
    if (!left_.empty()) fail_to_parse();
    return sum;
  }

 private:
  [[noreturn]] void fail_to_parse() const {
    fail(Failure::plugin, "{} is not a size such as 4, D, 3*D, G*G+1 or D/2", quote(text_));
  }

  void skip_spaces() {
    while (left_.starts_with(' ')) left_.remove_prefix(1);
  }

  bool take(char sign) {
    skip_spaces();
    if (!left_.starts_with(sign)) return false;
    left_.remove_prefix(1);
    return true;
  }

  std::string_view word() {
    skip_spaces();
    const std::string_view found = left_.substr(0, left_.find_first_of("+*/ "));
    left_.remove_prefix(found.size());
    return found;
  }

  std::int64_t number(std::string_view digits) const {
    const auto value = sdk::detail::whole_number(digits);
    if (!value) fail_to_parse();
    return *value;
  }

  sdk::Dim factor() {
    const std::string_view name = word();
    if (name.empty() || !sdk::detail::is_letter(name.front())) return number(name);
    const auto is_plain = [](char c) {
      return sdk::detail::is_letter(c) || sdk::detail::is_digit(c) || c == '_' || c == '{' || c == '}';
    };
    if (!std::ranges::all_of(name, is_plain)) fail_to_parse();
    return sdk::Dim(std::string(name));
  }

  sdk::Dim term() {
    for (sdk::Dim product = factor();;) {
      if (take('*')) {
        product = product * factor();
      } else if (take('/')) {
        product = product / number(word());
      } else {
        return product;
      }
    }
  }

  std::string_view text_;
  std::string_view left_;
};

sdk::Rules::Names part_names(Fields& fields, std::string_view key) {
  sdk::Rules::Names names = fields.texts(key);
  if (names.size() < 2 || names.size() > most_rule_parts) {
    fail(Failure::plugin, "'{}' must be a list of 2 to {} names", key, most_rule_parts);
  }
  return names;
}

std::size_t axis_in(Fields& fields, std::string_view key) {
  const std::int64_t axis = fields.integer(key);
  if (axis < 0) fail(Failure::plugin, "'{}' counts from 0, so it cannot be {}", key, axis);
  return static_cast<std::size_t>(axis);
}

std::string_view verb_of(const Json& json) {
  const auto is_there = [&](std::string_view verb) { return json.contains(verb); };
  if (std::ranges::count_if(rule_verbs, is_there) != 1) {
    fail(Failure::plugin, "it needs exactly one of rename, keep, split, join, drop, extra and rules");
  }
  return *std::ranges::find_if(rule_verbs, is_there);
}

// " (rename 'norm.*')", to find the rule by.
std::string label_of(const Json& json) {
  for (const std::string_view verb : rule_verbs) {
    const auto found = json.find(verb);
    if (found == json.end()) continue;
    const Json& name = found->is_array() && !found->empty() ? found->front() : *found;
    if (name.is_string()) return text_of(" ({} {})", verb, quote(name.get<std::string>()));
  }
  return "";
}

sdk::Rule add_rule(std::string_view verb, Fields& fields, const sdk::Rules& table, const sdk::Dims& shape) {
  if (verb == "rename") return table.rename(fields.text(verb), fields.text("to"), shape);
  if (verb == "keep") return table.keep(fields.text(verb), shape);
  if (verb == "split") return table.split(fields.text(verb), part_names(fields, "to"), shape);
  if (verb == "join") return table.join(part_names(fields, verb), fields.text("to"), shape);
  if (verb == "drop") return table.drop(fields.text(verb), fields.text("because"), shape);
  return table.extra(fields.text(verb), fields.text("because"), shape);
}

sdk::Fill read_fill(const Json& json) {
  Fields fields(json, Failure::plugin);
  sdk::Fill fill{.dtype = fields.find("dtype") == nullptr ? "" : std::string(name_of(fields.dtype("dtype"))),
                 .like = fields.text_or("like", ""),
                 .value = fields.number_or("value", 0)};
  fields.refuse_unknown();
  return fill;
}

sdk::Rules with_conditions(Fields& fields, sdk::Rules table) {
  for (const std::string_view key : {"when", "unless"}) {
    if (fields.find(key) == nullptr) continue;
    const std::string variant = fields.text(key);
    check_length_of_name(variant);
    table = key == "when" ? table.when(variant) : table.unless(variant);
  }
  return table;
}

sdk::Rules group_of(Fields& fields, const sdk::Rules& table) {
  if (fields.find("under") == nullptr) return with_conditions(fields, table);
  const std::vector<std::string> prefixes = fields.texts("under");
  if (prefixes.size() != 2)
    fail(Failure::plugin, "'under' must be two prefixes: the hub's and this layout's");
  for (const std::string& prefix : prefixes) check_length_of_name(prefix);
  return with_conditions(fields, table.under(prefixes[0], prefixes[1]));
}

// Checking copies a rule's prefixes and shapes for each part and move, so a short text could fill memory.
std::size_t checked_size(const sdk::detail::Statement& statement) {
  constexpr std::size_t piece_bytes = 1000;
  constexpr std::size_t item_bytes = 64;
  const auto size_of = [](const std::vector<sdk::Dim>& dims) {
    std::size_t items = dims.size();
    for (const sdk::Dim& dim : dims) {
      for (const sdk::detail::Term& term : dim.form().terms) items += 1 + term.symbols.size();
    }
    return items * item_bytes;
  };
  std::size_t shapes = size_of(statement.shape.axes()) + size_of(statement.sizes);
  for (const sdk::detail::Move& move : statement.moves) shapes += size_of(move.shape.axes());
  const std::size_t names = statement.names[0].size() + statement.names[1].size();
  std::size_t bytes = names * (piece_bytes + (statement.moves.size() + 1) * shapes);
  for (const auto& [variant, on] : statement.conditions) bytes += item_bytes + variant.size();
  return bytes;
}

}  // namespace

void check_length_of_name(std::string_view name) {
  if (name.size() > longest_rule_name) {
    fail(Failure::plugin, "{} is longer than {} bytes", quote(name), longest_rule_name);
  }
}

void RuleReader::read(const Json::array_t& list, const sdk::Rules& table, const std::string& group) {
  for (std::size_t i = 0; i < list.size(); ++i) {
    const std::string number = group + std::to_string(i + 1);
    const Json::array_t* inner = nullptr;
    sdk::Rules view = table;
    try {
      if (list[i].contains("rules")) {
        Fields fields(list[i], Failure::plugin);
        view = group_of(fields, table);
        inner = &fields.list("rules");
        fields.refuse_unknown();
        if (inner->empty()) fail(Failure::plugin, "it is a group with no rules");
        if (std::ranges::count(group, '.') == deepest_rule_groups) {
          fail(Failure::plugin, "groups nest more than {} deep", deepest_rule_groups);
        }
      } else {
        read_rule(list[i], table);
      }
    } catch (const std::exception& error) {
      fail(Failure::plugin, "rule {}{}: {}", number, label_of(list[i]), error.what());
    }
    if (inner != nullptr) read(*inner, view, number + ".");
  }
}

void RuleReader::read_rule(const Json& json, const sdk::Rules& table) {
  Fields fields(json, Failure::plugin);
  const std::string_view verb = verb_of(json);
  read_modifiers(fields, add_rule(verb, fields, with_conditions(fields, table), read_shape(fields, "shape")));
  fields.refuse_unknown();

  const sdk::detail::Statement& statement = table.statements().back();
  for (const sdk::Rules::Names& names : statement.names) std::ranges::for_each(names, check_length_of_name);
  check_length_of_name(statement.reason);
  bytes_ += checked_size(statement);
  if (bytes_ > largest_checked_rules) {
    fail(Failure::plugin, "the rules up to here would take over {} MB of memory",
         largest_checked_rules / 1'000'000);
  }
  sdk::detail::checked_rule(statement);
}

void RuleReader::read_modifiers(Fields& fields, sdk::Rule rule) {
  for (const Json& move : fields.list("moves")) read_move(move, rule);
  if (fields.find("axis") != nullptr) rule.axis(axis_in(fields, "axis"));
  if (fields.find("parts_axis") != nullptr) rule.parts_axis(axis_in(fields, "parts_axis"));
  if (const Json* fill = fields.find("fill")) rule.fill(read_fill(*fill));
  if (fields.flag_or("optional", false)) rule.optional();
  if (fields.flag_or("never_written", false)) rule.never_written();
  rule.sizes(read_sizes(fields, "sizes", most_rule_parts)).because(fields.text_or("because", ""));
}

void RuleReader::read_move(const Json& json, sdk::Rule rule) {
  if (json == "transpose") {
    rule.transpose();
  } else if (json == "swap_halves") {
    rule.swap_halves();
  } else if (json.size() == 1 && json.contains("permute")) {
    const Shape axes = Fields(json, Failure::plugin).integers("permute");
    if (axes.size() > most_rule_axes)
      fail(Failure::plugin, "'permute' has more than {} axes", most_rule_axes);
    rule.permute(axes);
  } else if (json.size() == 1 && json.contains("reshape")) {
    Fields fields(json, Failure::plugin);
    rule.reshape(read_shape(fields, "reshape"));
  } else {
    fail(
        Failure::plugin,
        R"({} is not a move: expected "transpose", "swap_halves", {{"permute": AXES}} or {{"reshape": SHAPE}})",
        quote(json_text(json)));
  }
}

std::vector<sdk::Dim> RuleReader::read_sizes(Fields& fields, std::string_view key, std::size_t most) {
  const Json::array_t& list = fields.list(key);
  if (list.size() > most) fail(Failure::plugin, "'{}' has more than {} sizes", key, most);
  std::vector<sdk::Dim> sizes;
  for (const Json& size : list) {
    const std::string text = size.is_string() ? size.get<std::string>() : json_text(size);
    if (!size.is_primitive() || size.is_boolean()) fail(Failure::plugin, "{} is not a size", quote(text));
    sizes.push_back(size.is_null() ? sdk::any_size : SizeParser(text).parse());
    for (const sdk::detail::Term& term : sizes.back().form().terms) {
      symbols_.insert(term.symbols.begin(), term.symbols.end());
    }
  }
  return sizes;
}

sdk::Dims RuleReader::read_shape(Fields& fields, std::string_view key) {
  return fields.find(key) == nullptr ? sdk::Dims() : sdk::Dims(read_sizes(fields, key, most_rule_axes));
}

}  // namespace weightport
