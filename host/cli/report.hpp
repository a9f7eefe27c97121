// Wording for the parts that several of the host's JSON reports share.
#pragma once

#include <nlohmann/json.hpp>

#include "text.hpp"

namespace weightport::cli {

using Json = nlohmann::json;

// As ASCII, laid out for people too: one line for each item of a long list.
void print_json(const Json& value);

// A member, or null where there is none.
const Json& member(const Json& object, const char* key);

// A string without its quotes, nothing for null, and any other value as JSON. Escaped, so it holds no tab.
std::string shown(const Json& value);
std::string shown(const Json& object, const char* key);
Lines shown_items(const Json& list);

// "F32 [3, 5]", from an object's `dtype` and `shape`.
std::string type_text(const Json& tensor);
// "dinov2 (ViT-S/14), layout original"
std::string family_text(const Json& object, const char* layout_key);
// "optimizer (440 tensors), epoch"
std::string left_out_text(const Json& left_out);

// A few lines for any number of names.
Lines brief_names(const Lines& names);
// The same for items with a `name` and a `reason`, by reason.
Lines brief_reasons(const Json& items);
// One line for each item with a `key`, a `value` and a `reason`.
Lines assumed_lines(const Json& assumed);

}  // namespace weightport::cli
