#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/refusal.hpp>

namespace weightport::sdk::detail {

// What the placeholders of a pattern stand for in one name.
struct Place {
  std::vector<int64_t> indices;
  std::string rest{};

  std::strong_ordering operator<=>(const Place&) const = default;
};

// A whole name with placeholders: {n}, {n+1}, {2n-1}, {n>0}, {?_n} and a final {...} (docs/rules.md).
class Pattern {
 public:
  // `indices` names the indices of the rule that the pattern belongs to, and gains those that are new.
  Pattern(std::string_view text, std::vector<std::string>& indices);

  // What every matching name starts with.
  const std::string& head() const { return head_; }
  bool has_rest() const { return has_rest_; }

  bool uses(size_t index) const;

  // The least value that an index can take in this name: 1 for {n>0} and {n-1}.
  int64_t first_value(size_t index) const;

  std::optional<Place> match(std::string_view name, size_t index_count) const;

  // `counts` holds the number of values that each index takes here.
  std::string format(const Place& place, const std::vector<int64_t>& counts) const;

 private:
  struct Slot {
    size_t index = 0;
    int64_t step = 1;
    int64_t offset = 0;
    int64_t first = 0;
    bool may_be_bare = false;
    std::string separator;
    std::string after;
  };

  static bool take(std::string_view& text, std::string_view start);
  static std::string take_literal(std::string_view& text);
  static Slot parse_slot(std::string_view inside, std::vector<std::string>& indices);
  static std::optional<int64_t> take_index(std::string_view& name, const Slot& slot);

  std::string head_;
  std::vector<Slot> slots_;
  bool has_rest_ = false;
};

}  // namespace weightport::sdk::detail
