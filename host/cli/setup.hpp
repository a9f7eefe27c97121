// From a command's options to the embedding API's values.
#pragma once

#include <weightport/command.hpp>

#include "commands.hpp"

namespace weightport::cli {

// Warns of each plugin that was skipped.
Host load_host(const HostOptions& options, const Style& style);
// A change of format alone loads no plugin.
Host load_host(const Setup& setup, const Style& style);

Checkpoint open_showing_progress(const std::string& source, const OpenOptions& options, const Style& style);

// The job's options, with its template opened, and with all progress told to `monitor`.
JobOptions job_options(const Setup& setup, const Monitor& monitor);

detail::Invocation invocation_of(std::string command, std::vector<detail::Operand> operands,
                                 const Setup& setup, const Monitor& monitor);

}  // namespace weightport::cli
