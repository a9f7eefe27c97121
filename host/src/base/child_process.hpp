#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace weightport {

// A helper program whose standard input and output are a socket to us. Unlike a pipe, a socket can be
// written to without the risk of SIGPIPE, for which a library may set no handler. What the helper says on
// its standard error is kept for the message, and never printed. A helper that still runs is killed.
class ChildProcess {
 public:
  // `on_wait` is called about ten times a second while we wait for the helper, and may throw to stop.
  ChildProcess(std::filesystem::path program, const std::vector<std::string>& arguments,
               std::function<void()> on_wait = {});
  // A copy of this process that runs `work`, which writes to the descriptor that it is given. Its standard
  // output joins our standard error. Only a program with one thread may make one.
  ChildProcess(std::string name, const std::function<void(int socket)>& work, std::function<void()> on_wait);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // These throw Failure::helper, with how it ended and its last words, if the helper has gone.
  void send(std::span<const std::byte> bytes);
  void receive(std::span<std::byte> out);
  std::string receive_line();

  struct Ending {
    int status = 0;
    std::string output;  // all that was not yet received
    std::string errors;  // the start of its standard error
  };
  // Throws Failure::helper if a signal ends it.
  Ending await_exit();

 private:
  Descriptor connect();
  void wait_until(short event);
  std::string last_words() const;
  [[noreturn]] void fail_as_ended();
  [[noreturn]] void fail_with_status(int status) const;

  std::filesystem::path program_;
  std::function<void()> on_wait_;
  Descriptor socket_;
  Descriptor errors_;
  pid_t id_ = -1;
};

}  // namespace weightport
