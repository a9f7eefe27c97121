#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/tensor.hpp>

#include "base/json.hpp"

namespace weightport {

// Typed access to a JSON object from outside. A missing field or one of the wrong type throws `kind`;
// null counts as missing.
class Fields {
 public:
  Fields(const Json& object, Failure kind);

  const Json* find(std::string_view key);
  const Json& require(std::string_view key);

  std::string text(std::string_view key);
  std::string text_or(std::string_view key, std::string_view fallback);
  std::int64_t integer(std::string_view key);
  double number_or(std::string_view key, double fallback);
  bool flag_or(std::string_view key, bool fallback);
  DType dtype(std::string_view key);
  Shape integers(std::string_view key);

  // These are empty where the field is missing.
  const Json::array_t& list(std::string_view key);
  const Json::object_t& object(std::string_view key);
  std::vector<std::string> texts(std::string_view key);

  // Throws if the object has a key that nobody asked for.
  void refuse_unknown() const;

 private:
  [[noreturn]] void fail_type(std::string_view key, std::string_view expected) const;

  const Json& object_;
  Failure kind_;
  std::vector<std::string_view> asked_;
};

}  // namespace weightport
