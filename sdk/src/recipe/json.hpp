// Reading JSON that a person has typed. Every fault is a std::logic_error.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/tensor.hpp>

namespace weightport::sdk::recipe {

using detail::misuse;

// A key that stands twice in one object is a fault. The value of a key in `skipped` is passed over, at any
// depth, and reads as null.
Json parse(std::string_view text, std::span<const std::string_view> skipped = {});

// In quotes, and cut short if it is absurdly long.
std::string excerpt(std::string_view text);

// Refuses a name, a prefix or a mark that is longer than any model's.
void check_length(std::string_view name);

// Gives what `read` gives, and puts `place` before its faults.
template <class Read>
auto within(const std::string& place, const Read& read) {
  try {
    return read();
  } catch (const std::logic_error& error) {
    misuse(place, ": ", error.what());
  }
}

// Typed access to an object. Null counts as missing.
class Fields {
 public:
  explicit Fields(const Json& object);

  const Json* find(std::string_view key);
  const Json& require(std::string_view key);

  std::string text(std::string_view key);
  std::string text_or(std::string_view key, std::string_view fallback);
  int64_t integer(std::string_view key);
  double number_or(std::string_view key, double fallback);
  bool flag_or(std::string_view key, bool fallback);
  Shape integers(std::string_view key);

  // These are empty where the field is missing.
  const Json::array_t& list(std::string_view key, size_t most = SIZE_MAX);
  const Json::object_t& object(std::string_view key);
  std::vector<std::string> texts(std::string_view key);
  std::vector<std::string> text_or_texts(std::string_view key);

  // Refuses a key that nobody asked for, unless it is one of `others`.
  void refuse_unknown(std::span<const std::string_view> others = {}) const;

 private:
  [[noreturn]] void refuse_type(std::string_view key, std::string_view expected) const;

  const Json& object_;
  std::vector<std::string_view> asked_;
};

}  // namespace weightport::sdk::recipe
