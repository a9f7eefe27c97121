#include <malloc.h>
#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>

#include "commands.hpp"
#include "console.hpp"
#include "signals.hpp"
#include "text.hpp"

namespace weightport::cli {
namespace {

// Every file of an output stays open until all are whole, and some have more than the usual soft limit of
// 1,024.
void allow_many_open_files() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Freeing a large JSON value takes memory too, and a destructor cannot throw.
[[noreturn]] void end_without_unwinding() {
  try {
    if (const std::exception_ptr failure = std::current_exception()) std::rethrow_exception(failure);
  } catch (const std::bad_alloc&) {
    std::fputs("weightport: out of memory\n", stderr);
    std::_Exit(exit_refusal);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weightport: %s\n", error.what());
  }
  std::abort();
}

int run_command_line(int count, const char* const* words) {
  try {
    const int status =
        std::visit([](const auto& command) { return run(command); }, parse_arguments(count, words));
    flush_results();
    return status;
  } catch (const Error& error) {
    print_error(error.what());
    return error.kind() == Failure::usage ? exit_usage : exit_refusal;
  } catch (const std::exception& error) {
    print_error(message_of(error));
    return exit_refusal;
  }
}

}  // namespace

int run(const Print& command) {
  for (const std::string& line : split(command.text, '\n')) print(line);
  return exit_success;
}

}  // namespace weightport::cli

int main(int count, char** words) {
  using namespace weightport::cli;
  std::set_terminate(end_without_unwinding);
  reserve_standard_streams();
  allow_many_open_files();
  // A large plan frees millions of small blocks. Left in glibc's fast bins, they are merged later and from
  // cold memory.
  mallopt(M_MXFAST, 0);
  turn_write_signals_into_errors();
  const int status = run_command_line(count, words);
  end_if_interrupted();
  return status;
}
