#include "base/child_process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <system_error>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weightport {
namespace {

int kill_and_wait(pid_t id) {
  kill(id, SIGKILL);
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

bool should_retry(ssize_t count) { return count < 0 && (errno == EINTR || errno == EAGAIN); }

}  // namespace

ChildProcess::ChildProcess(std::filesystem::path program, const std::vector<std::string>& arguments,
                           std::function<void()> on_wait)
    : program_(std::move(program)),
      on_wait_(std::move(on_wait)),
      errors_(memfd_create("weightport-helper-errors", MFD_CLOEXEC)) {
  if (!errors_) fail_io(program_.native(), "start");
  const Descriptor theirs = connect();

  std::vector<std::string> words{program_.string()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_.get(), STDERR_FILENO);
  const int error = posix_spawn(&id_, program_.c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail(Failure::helper, "cannot start {}: {}", escape(program_.string()),
         std::generic_category().message(error));
  }
}

ChildProcess::ChildProcess(std::string name, const std::function<void(int socket)>& work,
                           std::function<void()> on_wait)
    : program_(std::move(name)), on_wait_(std::move(on_wait)) {
  const Descriptor theirs = connect();
  id_ = fork();
  if (id_ < 0) fail_io(program_.native(), "start");
  if (id_ > 0) return;
  // No exception may carry the copy back into the parent's work.
  [&]() noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    work(theirs.get());
    _exit(0);
  }();
}

// Returns the child's end.
Descriptor ChildProcess::connect() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_io(program_.native(), "start");
  socket_ = Descriptor(ends[0]);
  return Descriptor(ends[1]);
}

ChildProcess::~ChildProcess() {
  if (id_ > 0) kill_and_wait(id_);
}

void ChildProcess::wait_until(short event) {
  pollfd request{.fd = socket_.get(), .events = event, .revents = 0};
  while (poll(&request, 1, 100) <= 0) {
    if (on_wait_) on_wait_();
  }
}

void ChildProcess::send(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    wait_until(POLLOUT);
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (should_retry(count)) continue;
    if (count < 0) fail_as_ended();
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void ChildProcess::receive(std::span<std::byte> out) {
  while (!out.empty()) {
    wait_until(POLLIN);
    const ssize_t count = recv(socket_.get(), out.data(), out.size(), MSG_DONTWAIT);
    if (should_retry(count)) continue;
    if (count <= 0) fail_as_ended();
    out = out.subspan(static_cast<std::size_t>(count));
  }
}

std::string ChildProcess::receive_line() {
  std::string line;
  for (std::byte next{};; line += static_cast<char>(next)) {
    receive({&next, 1});
    if (next == std::byte{'\n'}) return line;
  }
}

ChildProcess::Ending ChildProcess::await_exit() {
  std::string output;
  for (std::array<char, 4096> buffer{};;) {
    wait_until(POLLIN);
    const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (should_retry(count)) continue;
    if (count <= 0) break;
    output.append(buffer.data(), static_cast<std::size_t>(count));
  }
  if (on_wait_) on_wait_();
  const int status = kill_and_wait(std::exchange(id_, -1));
  if (WIFSIGNALED(status)) fail_with_status(status);
  return {WEXITSTATUS(status), std::move(output), last_words()};
}

std::string ChildProcess::last_words() const {
  std::string said(500, '\0');
  said.resize(
      static_cast<std::size_t>(std::max<ssize_t>(0, pread(errors_.get(), said.data(), said.size(), 0))));
  said.erase(said.find_last_not_of(" \n") + 1);
  return said;
}

void ChildProcess::fail_as_ended() {
  // Ctrl-C reaches the helper too, and is then the better explanation.
  if (on_wait_) on_wait_();
  // A process that has closed its end by exiting keeps the status that it exits with.
  fail_with_status(id_ > 0 ? kill_and_wait(std::exchange(id_, -1)) : 0);
}

void ChildProcess::fail_with_status(int status) const {
  const std::string said = last_words();
  const std::string ending =
      WIFSIGNALED(status)
          ? text_of("crashed, with signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
          : text_of("ended the process before it had answered, with exit status {}", WEXITSTATUS(status));
  fail(Failure::helper, "{} {}{}{}", escape(program_.string()), ending, said.empty() ? "" : ": ",
       escape(said));
}

}  // namespace weightport
