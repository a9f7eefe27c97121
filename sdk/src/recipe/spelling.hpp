// How a layout's files may spell the names of its rules and marks: under a base model's prefix, or as another
// version of the library does.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weightport/sdk/plan.hpp>

#include "recipe/json.hpp"

namespace weightport::sdk::recipe {

struct Spelling {
  std::vector<std::string> base_prefixes{};
  std::map<std::string, std::string> heads{};  // a head's prefix -> how the name of its class ends
  std::vector<std::pair<std::string, std::string>> read_as{};  // for an input that has the first
};

Spelling read_spelling(Fields& layout, const std::vector<std::string>& model_types);

// The one that the input has, if any.
std::string base_prefix(const Spelling& spelling, const Input& input);

bool is_of_a_head(const Spelling& spelling, std::string_view name);

// A rule's or a mark's name as the other version has it.
std::string other_spelling(const Spelling& spelling, std::string name);

// The input's tensors as the rules name them.
Tensors respelt(const Spelling& spelling, const Input& input, Tensors tensors);

// If the plan has a head, puts the rest under the base model's prefix, and names the class that has both.
bool attach_head(const Spelling& spelling, Plan& plan);

}  // namespace weightport::sdk::recipe
