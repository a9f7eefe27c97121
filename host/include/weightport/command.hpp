// Any command of the command line by its name, for the C API and the Python package. It is not for programs
// that embed the host, and may change.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/host.hpp>
#include <weightport/learn.hpp>

namespace weightport::detail {

// A positional argument: text, or else weights in memory.
struct Operand {
  std::string text;
  std::function<Checkpoint(const OpenOptions&)> open_in_memory;
};

struct WEIGHTPORT_API Invocation {
  std::string command;  // "convert", "plugins check"
  std::vector<Operand> operands;
  JobOptions job;
  OpenOptions open_b;
  LearnOptions learn;
  std::filesystem::path out_dir;
  std::string timeout;
  std::vector<std::string> given;  // the names that `set` has had

  // As JobOptions::set, for any of options_of(command).
  void set(std::string_view name, const std::string& text);
  // Tells this monitor of every step.
  void watch(const Monitor& monitor);
};

struct Outcome {
  bool is_success = true;  // whether the command line would exit with 0
  std::string report;      // what it would print with --json
};

// These two throw Failure::usage where there is no such command.
WEIGHTPORT_API std::vector<std::string> options_of(std::string_view command);
WEIGHTPORT_API Outcome run(const Host& host, const Invocation& invocation);

// The conversion that the command "plan" reports on.
WEIGHTPORT_API Conversion conversion_of(const Host& host, const Invocation& invocation);

// Each gives other text once one of the files changes: those that a conversion reads, or those that a host
// would load.
WEIGHTPORT_API std::string mark_of(const Conversion& conversion);
WEIGHTPORT_API std::string mark_of(const HostOptions& options);

}  // namespace weightport::detail
