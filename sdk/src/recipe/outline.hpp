// The part of a recipe that is read at every start of the host: its description and its marks.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/family.hpp>

#include "recipe/json.hpp"
#include "recipe/spelling.hpp"

namespace weightport::sdk::recipe {

inline constexpr int64_t newest_format = 2;
inline constexpr size_t longest_list = 64;

// Those fields of the recipe and of its layouts that are passed over until they are needed.
inline constexpr std::array<std::string_view, 8> body_fields{"blocks", "shared", "config",  "rules",
                                                             "tied",   "folder", "wrapper", "notes"};

struct Mark {
  std::string name;
  Dims shape{};
  std::string meaning{};              // the look-alike that it rules out
  std::vector<std::string> when{};    // it counts only for an input that has all of these tensors,
  std::vector<std::string> unless{};  // and none of these
};

struct LayoutMarks {
  std::vector<Mark> has;
  std::vector<Mark> lacks;
  std::vector<std::string> model_types;
  std::string optional_prefix;
  Spelling spelling;
  std::string same_as;
};

struct Outline {
  Description description;
  std::vector<LayoutMarks> marks;  // by layout, the hub first
};

// The number of layouts if there is none of that name.
size_t place_of_layout(const Outline& outline, std::string_view layout);

// A recipe of any format as one of the newest.
Json migrated(Json recipe);

Outline read_outline(const Json& recipe);

Match best_match(const Outline& outline, const Input& input);

}  // namespace weightport::sdk::recipe
