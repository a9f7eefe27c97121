#include "base/pattern.hpp"

namespace weightport {
namespace {

// Takes the text before the next "*" off the pattern, and leaves the star.
std::string_view take_literal(std::string_view& pattern) {
  const std::string_view literal = pattern.substr(0, pattern.find('*'));
  pattern.remove_prefix(literal.size());
  return literal;
}

}  // namespace

// The first place for each piece is as good as any later one.
bool matches_pattern(std::string_view pattern, std::string_view name) {
  std::string_view piece = take_literal(pattern);
  if (pattern.empty() || !name.starts_with(piece)) return piece == name;
  name.remove_prefix(piece.size());
  while (true) {
    pattern.remove_prefix(1);
    piece = take_literal(pattern);
    if (pattern.empty()) return name.ends_with(piece);
    const std::size_t found = name.find(piece);
    if (found == name.npos) return false;
    name.remove_prefix(found + piece.size());
  }
}

std::optional<std::string> with_start_replaced(std::string_view pattern, std::string_view replacement,
                                               std::string_view name) {
  std::string_view piece = take_literal(pattern);
  if (!name.starts_with(piece)) return std::nullopt;
  name.remove_prefix(piece.size());
  std::string result(take_literal(replacement));
  while (!pattern.empty()) {
    pattern.remove_prefix(1);
    piece = take_literal(pattern);
    const std::size_t found = piece.empty() && pattern.empty() ? name.size() : name.find(piece);
    if (found == name.npos) return std::nullopt;
    if (!replacement.empty()) {
      replacement.remove_prefix(1);
      result.append(name.substr(0, found)).append(take_literal(replacement));
    }
    name.remove_prefix(found + piece.size());
  }
  return result.append(name);
}

}  // namespace weightport
