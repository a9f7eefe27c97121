// From a command's options to the embedding API's values.
#pragma once

#include "commands.hpp"

namespace weightport::cli {

// Warns of each plugin that was skipped. A change of format alone loads none.
Host load_host(const Route& route, const Style& style);

Checkpoint open_input(const std::string& source, const OpenOptions& options, const Style& style);

// The request, with its template opened.
Request request_of(const Route& route, const Style& style);

// Opens the input, and plans it or loads the saved plan.
Conversion conversion_of(const Host& host, const std::string& input, const Route& route, const Style& style);

}  // namespace weightport::cli
