// What `diff` prints where values differ: how much each block has changed, and what has not.
#pragma once

#include "report.hpp"

namespace weightport::cli {

void print_changes(const Json& report);

// "1.25%", from an item's `change`; empty where it has none.
std::string change_text(const Json& item);

}  // namespace weightport::cli
