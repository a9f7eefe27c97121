#include "console.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <new>
#include <system_error>
#include <weightport/host.hpp>

#include "text.hpp"

namespace weightport::cli {
namespace {

int first_write_error = 0;

void note_write(bool succeeded) {
  if (!succeeded && first_write_error == 0) first_write_error = errno;
}

void print_diagnostic(std::string text, std::string_view message) {
  for (const std::string& line : split(message, '\n')) text += printable(without_credentials(line)) + '\n';
  // Results come first where both streams go to one place.
  note_write(std::fflush(stdout) == 0);
  std::fputs(text.c_str(), stderr);
}

}  // namespace

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

void print(std::string_view line) { note_write(std::puts(printable(line).c_str()) >= 0); }

void flush_results() {
  note_write(std::fflush(stdout) == 0);
  if (first_write_error == 0 || first_write_error == EPIPE) return;
  throw Error(Failure::io,
              "cannot write to standard output: " + std::generic_category().message(first_write_error));
}

void print_error(std::string_view message) { print_diagnostic("weightport: ", message); }

void print_warning(std::string_view message) { print_diagnostic("weightport: warning: ", message); }

std::string message_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
}

void print_field(std::string_view label, std::string_view text) {
  if (!text.empty()) print_list(label, {std::string(text)});
}

void print_list(std::string_view label, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    print(text_of("{:<11} {}", label, line));
    label = {};
  }
}

}  // namespace weightport::cli
