// Metadata whose values have types, as GGUF's have.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/json.hpp"
#include "formats/bytes/cursor.hpp"

namespace weightport {

// It is kept in GGUF's own encoding, which loses nothing, and in which a vocabulary is small.
class TypedValue {
 public:
  // From the value's type code on. Throws for what is damaged, or passes a limit.
  static TypedValue read(Cursor& cursor);
  // `value` is one of the type, or a list of them. Throws Failure::bad_plan.
  static TypedValue of(std::string_view type, const Json& value);

  const std::string& encoded() const { return encoded_; }
  // "u32" or "string", for a list too.
  std::string_view type() const;
  Json value() const;
  // The same for a short one. A long one gives {"items": N} or, for text, {"bytes": N}.
  Json brief() const;

  bool operator==(const TypedValue&) const = default;

 private:
  explicit TypedValue(std::string encoded) : encoded_(std::move(encoded)) {}

  std::string encoded_;
};

using TypedMetadata = std::map<std::string, TypedValue, std::less<>>;

// GGUF's text: its length, and then its bytes.
void put_counted_text(std::string& out, std::string_view text);

}  // namespace weightport
