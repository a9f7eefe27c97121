#include "lora/patterns.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/iterator/iterator_adaptor.hpp>
#include <boost/regex.hpp>
#include <string_view>

namespace lora {
namespace {

constexpr size_t longest_expression = 10'000;
constexpr size_t most_expressions = 10'000;
constexpr int64_t most_effort = 300'000'000;

void spend(int64_t& effort) {
  if (++effort > most_effort) throw std::length_error("too much effort");
}

// Boost bounds the steps of one match. This bounds those of all matches together.
class CountingIterator : public boost::iterator_adaptor<CountingIterator, const char*> {
 public:
  CountingIterator() = default;
  CountingIterator(const char* place, int64_t& effort) : iterator_adaptor(place), effort_(&effort) {}

  // Every step asks whether it has reached the end, even one that reads nothing.
  bool equal(const CountingIterator& other) const {
    if (effort_ != nullptr) spend(*effort_);
    return base() == other.base();
  }

 private:
  int64_t* effort_ = nullptr;
};

constexpr char any_character = '\0';

// Most patterns are a module's path, and there may be one for each module. Gives it without its escapes.
std::optional<std::string> plain_path(std::string_view pattern) {
  std::string path;
  if (pattern.ends_with('$')) pattern.remove_suffix(1);
  for (size_t i = 0; i < pattern.size(); ++i) {
    const bool is_special = std::string_view("\\^$*+?|()[]{}").find(pattern[i]) != std::string_view::npos;
    if (pattern.substr(i, 2) == "\\.") {
      path += pattern[++i];
    } else if (pattern[i] == any_character || (is_special && (i > 0 || pattern[i] != '^'))) {
      return std::nullopt;
    } else {
      path += pattern[i] == '.' ? any_character : pattern[i];
    }
  }
  return path;
}

bool ends_with_plain(std::string_view path, std::string_view pattern, int64_t& effort) {
  const bool is_whole = pattern.starts_with('^');
  if (is_whole) pattern.remove_prefix(1);
  spend(effort);
  if (pattern.size() > path.size()) return false;
  const size_t start = path.size() - pattern.size();
  if (start > 0 && (is_whole || path[start - 1] != '.')) return false;
  return std::ranges::equal(pattern, path.substr(start), [&](char wanted, char found) {
    spend(effort);
    return wanted == found || wanted == any_character;
  });
}

// From Python's syntax to Perl's.
std::string in_perls_syntax(std::string pattern) {
  boost::replace_all(pattern, "(?P<", "(?<");
  boost::replace_all(pattern, "{,", "{0,");
  constexpr std::string_view reference = "(?P=";
  for (size_t start = 0; (start = pattern.find(reference, start)) != std::string::npos;) {
    const size_t end = pattern.find(')', start);
    if (end == std::string::npos) break;
    pattern[end] = '>';
    pattern.replace(start, reference.size(), "\\k<");
  }
  return pattern;
}

}  // namespace

struct Patterns::Expression {
  boost::regex regex;
};

void Patterns::add(const std::string& pattern, double value) {
  rows_.push_back({pattern, plain_path(pattern), nullptr, value});
  if (rows_.back().path) return;
  if (pattern.size() > longest_expression || rows_.size() > most_expressions)
    throw BadPattern(pattern, "is beyond the limit of 10,000 expressions of 10,000 characters");
  try {
    // As PEFT wraps it, so that the groups have the same numbers.
    rows_.back().expression = std::make_shared<const Expression>(
        Expression{boost::regex("(.*\\.)?(" + in_perls_syntax(pattern) + ")$")});
  } catch (const std::runtime_error&) {
    throw BadPattern(pattern, "is no regular expression");
  }
}

std::optional<double> Patterns::find(const std::vector<std::string>& paths, int64_t& effort) const {
  for (const Row& row : rows_) {
    const auto matches = [&](const std::string& path) {
      if (row.path) return ends_with_plain(path, *row.path, effort);
      return boost::regex_search(CountingIterator(path.data(), effort),
                                 CountingIterator(path.data() + path.size(), effort), row.expression->regex,
                                 boost::match_continuous);
    };
    try {
      if (std::ranges::any_of(paths, matches)) return row.value;
    } catch (const std::exception&) {
      throw BadPattern(row.pattern, "takes too many steps to match");
    }
  }
  return std::nullopt;
}

}  // namespace lora
