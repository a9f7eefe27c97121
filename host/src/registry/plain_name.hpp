#pragma once

#include <string_view>

#include "plan/plan.hpp"

namespace weightport {

// The names of families and layouts go into flags, file names and metadata.
inline bool is_plain_name(std::string_view name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789_-";
  return !name.empty() && name.find_first_not_of(allowed) == std::string_view::npos && name.front() != '-' &&
         name.front() != '_' && name != as_is;
}

}  // namespace weightport
