#include "tables/pattern.hpp"

namespace weightport::sdk::detail {

Pattern::Pattern(std::string_view text, std::vector<std::string>& indices) {
  std::string_view left = text;
  constexpr std::string_view rest = "{...}";
  if (left.ends_with(rest)) {
    has_rest_ = true;
    left.remove_suffix(rest.size());
  }
  head_ = take_literal(left);
  while (!left.empty()) {
    const size_t close = left.find('}');
    if (left.front() != '{' || close == std::string_view::npos)
      misuse(quote(text), " has an unmatched brace");
    Slot slot = parse_slot(left.substr(1, close - 1), indices);
    left.remove_prefix(close + 1);
    slot.after = take_literal(left);
    if (slot.after.empty() ? !left.empty() || has_rest_ : is_digit(slot.after.front())) {
      misuse("in ", quote(text), ", nothing tells where a number ends");
    }
    slots_.push_back(std::move(slot));
  }
}

bool Pattern::uses(size_t index) const {
  return std::any_of(slots_.begin(), slots_.end(), [&](const Slot& slot) { return slot.index == index; });
}

int64_t Pattern::first_value(size_t index) const {
  int64_t first = 0;
  for (const Slot& slot : slots_) {
    if (slot.index == index) first = std::max(first, slot.first);
  }
  return first;
}

std::optional<Place> Pattern::match(std::string_view name, size_t index_count) const {
  if (!has_rest_ && !slots_.empty() && !name.ends_with(slots_.back().after)) return std::nullopt;
  if (!take(name, head_)) return std::nullopt;
  Place place{std::vector<int64_t>(index_count, -1)};
  for (const Slot& slot : slots_) {
    const std::optional<int64_t> index = take_index(name, slot);
    int64_t& known = place.indices[slot.index];
    if (!index || (known >= 0 && known != *index) || !take(name, slot.after)) return std::nullopt;
    known = *index;
  }
  if (has_rest_ == name.empty()) return std::nullopt;
  place.rest = name;
  return place;
}

std::string Pattern::format(const Place& place, const std::vector<int64_t>& counts) const {
  std::string name = head_;
  for (const Slot& slot : slots_) {
    const int64_t index = place.indices[slot.index];
    const bool bare = slot.may_be_bare && index == 0 && (slot.offset == 0 || counts[slot.index] == 1);
    if (!bare) name += slot.separator + std::to_string(index * slot.step + slot.offset);
    name += slot.after;
  }
  return has_rest_ ? name + place.rest : name;
}

bool Pattern::take(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

std::string Pattern::take_literal(std::string_view& text) {
  std::string literal(text.substr(0, text.find_first_of("{}")));
  text.remove_prefix(literal.size());
  return literal;
}

Pattern::Slot Pattern::parse_slot(std::string_view inside, std::vector<std::string>& indices) {
  Slot slot;
  std::string_view left = inside;
  slot.may_be_bare = take(left, "?");
  if (slot.may_be_bare) slot.separator = left.substr(0, left.find_first_not_of("_-./"));
  left.remove_prefix(slot.separator.size());
  const size_t digits = leading_digits(left);
  const std::optional<int64_t> step = digits == 0 ? 1 : whole_number(left.substr(0, digits));
  left.remove_prefix(digits);
  const std::string name(left.begin(), std::find_if_not(left.begin(), left.end(), is_letter));
  left.remove_prefix(name.size());
  const bool skips_first = take(left, ">0");
  std::optional<int64_t> offset = 0;
  const bool goes_back = left.starts_with('-');
  if (!left.empty()) offset = take(left, goes_back ? "-" : "+") ? whole_number(left) : std::nullopt;
  if (name.empty() || !offset || step.value_or(0) < 1 || (slot.may_be_bare && (goes_back || step != 1))) {
    misuse("{", inside, "} is not one of {n}, {n+1}, {2n-1}, {n>0}, {?_n} and a final {...}");
  }
  slot.step = *step;
  slot.offset = goes_back ? -*offset : *offset;
  slot.first = std::max<int64_t>(skips_first ? 1 : 0, (slot.step - 1 - slot.offset) / slot.step);
  slot.index = static_cast<size_t>(std::find(indices.begin(), indices.end(), name) - indices.begin());
  if (slot.index == indices.size()) indices.push_back(name);
  return slot;
}

std::optional<int64_t> Pattern::take_index(std::string_view& name, const Slot& slot) {
  std::string_view left = name;
  const size_t digits = take(left, slot.separator) ? leading_digits(left) : 0;
  if (digits == 0) return slot.may_be_bare ? std::optional<int64_t>(0) : std::nullopt;
  const std::optional<int64_t> number = whole_number(left.substr(0, digits));
  if (!number || *number < slot.offset || (slot.may_be_bare && *number == 0)) return std::nullopt;
  if ((*number - slot.offset) % slot.step != 0) return std::nullopt;
  name = left.substr(digits);
  return (*number - slot.offset) / slot.step;
}

}  // namespace weightport::sdk::detail
