#pragma once

#include "text.hpp"

namespace weightport::cli {

// Joins rows that differ only in numbers which count up together, and keeps every other row as it is:
//
//     layers.1.scale <tab> blocks.0.gamma
//     layers.2.scale <tab> blocks.1.gamma      becomes     layers.{1..2}.scale <tab> blocks.{0..1}.gamma
//
// A number in the first cell leads the count. A joined row stands where the first of its rows stood.
Lines fold_rows(const Lines& rows);

// With layers.2 before layers.10.
Lines in_natural_order(Lines rows);

// Rows that start with a name, sorted and indented as a tree on the names' "." and "/".
Lines as_tree(Lines rows);

}  // namespace weightport::cli
