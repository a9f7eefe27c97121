// PEFT's rank_pattern and alpha_pattern: regular expressions that match the end of a path, at a dot.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace lora {

// An expression that cannot be followed. The text completes "the pattern ...".
class BadPattern : public std::runtime_error {
 public:
  BadPattern(std::string its_text, const std::string& fault)
      : std::runtime_error(fault), pattern(std::move(its_text)) {}

  std::string pattern;
};

class Patterns {
 public:
  void add(const std::string& pattern, double value);
  bool empty() const { return rows_.empty(); }

  // The value of the first pattern that matches any of the paths. `effort` counts the steps of
  // all calls, and has a limit: an expression from a file could otherwise take for ever.
  std::optional<double> find(const std::vector<std::string>& paths, int64_t& effort) const;

 private:
  struct Expression;

  struct Row {
    std::string pattern;
    std::optional<std::string> path;               // if it is no more than that
    std::shared_ptr<const Expression> expression;  // otherwise
    double value;
  };

  std::vector<Row> rows_;
};

}  // namespace lora
