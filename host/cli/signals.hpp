#pragma once

namespace weightport::cli {

// A closed pipe (SIGPIPE) and a file size limit (SIGXFSZ) then fail the write, not the process.
void turn_write_signals_into_errors();

// From now on SIGINT, SIGTERM and SIGHUP only set interrupted(), so that work can stop and clean up. Work
// that never asks, such as a plugin that hangs, is ended a few seconds later all the same.
void defer_interruptions();
bool interrupted();

// Ends the process by the signal that interrupted it, which tells a calling shell to stop its loop too.
void end_if_interrupted();

}  // namespace weightport::cli
