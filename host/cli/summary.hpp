#pragma once

#include "commands.hpp"
#include "report.hpp"

namespace weightport::cli {

// A line for each adapter, and for each averaged model, of a report or a plan.
Lines merged_lines(const Json& report);
Lines averaged_lines(const Json& report);

void print_warnings(const Json& report, const Style& style);

// The closing summary of a conversion, a part or a pipeline, from the host's report.
void print_summary(const Json& report, const Style& style);

}  // namespace weightport::cli
