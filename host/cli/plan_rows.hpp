#pragma once

#include <string_view>

#include "report.hpp"
#include "text.hpp"

namespace weightport::cli {

struct PlanRows {
  Lines values;  // each output's expression, in short
  Json rest;     // the plan without its tensors and its typed metadata
};

// Of the text that Conversion::plan gives.
PlanRows rows_of_plan(std::string_view plan);

}  // namespace weightport::cli
