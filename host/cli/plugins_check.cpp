// Runs the trial of a plugin in a child process, so that a crash or a hang is one more finding.
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <optional>
#include <system_error>
#include <utility>

#include "commands.hpp"
#include "console.hpp"
#include "plugin_trial.hpp"
#include "report.hpp"
#include "signals.hpp"

namespace weightport::cli {
namespace {

namespace fs = std::filesystem;

// The child's last line, which tells its end from a plugin that called exit(0).
constexpr std::string_view end_of_trial = "end";

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / "weightport-check-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::system_error(errno, std::generic_category(), path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

std::string encode(const TrialEvent& event) {
  return text_of("{}\t{}\t{}", static_cast<int>(event.verdict), printable(event.check),
                 printable(join(split(event.detail, '\n'), " ")));
}

TrialEvent decode(std::string_view line) {
  Lines cells = split(line, '\t');
  cells.resize(3);
  return {static_cast<Verdict>(std::stoi(cells[0])), cells[1], cells[2]};
}

class TrialProcess {
 public:
  TrialProcess(const CheckPlugin& command, const fs::path& scratch) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) == 0) id_ = fork();
    if (id_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start the check");
    if (id_ == 0) be_the_child(command, scratch, ends[1]);
    close(ends[1]);
    pipe_ = ends[0];
  }
  TrialProcess(const TrialProcess&) = delete;
  TrialProcess& operator=(const TrialProcess&) = delete;
  ~TrialProcess() {
    close(pipe_);
    if (id_ > 0) reap();
  }

  // Nothing where the child has ended or stays silent for too long; see last_words().
  std::optional<std::string> next_line(std::chrono::seconds patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (unread_.find('\n') == std::string::npos) {
      if (interrupted()) throw Error(Failure::cancelled, "the check was cancelled");
      silent_ = std::chrono::steady_clock::now() > deadline;
      if (silent_) return std::nullopt;
      pollfd request{.fd = pipe_, .events = POLLIN};
      if (poll(&request, 1, 100) <= 0) continue;
      std::array<char, 4096> buffer{};
      const ssize_t count = read(pipe_, buffer.data(), buffer.size());
      if (count <= 0) return std::nullopt;
      unread_.append(buffer.data(), static_cast<std::size_t>(count));
    }
    std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    return line;
  }

  std::string last_words(std::chrono::seconds patience) {
    const int status = reap();
    if (silent_) return text_of("the plugin hung: no answer in {} s (see --timeout)", patience.count());
    if (WIFEXITED(status))
      return text_of("the plugin ended the process, with exit status {}", WEXITSTATUS(status));
    return text_of("the plugin crashed, with signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }

 private:
  [[noreturn]] static void be_the_child(const CheckPlugin& command, const fs::path& scratch,
                                        int pipe) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // What a plugin prints must not mix with the results.
    dup2(STDERR_FILENO, STDOUT_FILENO);
    const auto send = [pipe](std::string_view line) { dprintf(pipe, "%s\n", std::string(line).c_str()); };
    try_plugin(command, scratch, [&](const TrialEvent& event) { send(encode(event)); });
    send(end_of_trial);
    _exit(0);
  }

  int reap() {
    kill(id_, SIGKILL);
    int status = 0;
    waitpid(std::exchange(id_, -1), &status, 0);
    return status;
  }

  pid_t id_ = -1;
  int pipe_ = -1;
  std::string unread_;
  bool silent_ = false;
};

const char* word_for(Verdict verdict) {
  if (verdict == Verdict::passed) return "ok";
  return verdict == Verdict::skipped ? "skipped" : "finding";
}

void supervise(const CheckPlugin& command, const std::function<void(const TrialEvent&)>& record) {
  const std::chrono::seconds patience(command.seconds_per_step);
  defer_interruptions();
  const ScratchFolder scratch;
  TrialProcess child(command, scratch.path());
  std::string running;
  while (const std::optional<std::string> line = child.next_line(patience)) {
    if (*line == end_of_trial) return;
    const TrialEvent event = decode(*line);
    running = event.check;
    if (event.verdict != Verdict::started) record(event);
  }
  if (!interrupted()) record({Verdict::finding, running, child.last_words(patience)});
}

}  // namespace

int run(const CheckPlugin& command) {
  if (std::error_code error; !fs::is_regular_file(command.library, error)) {
    throw Error(Failure::io,
                text_of("{}: {}. Give a plugin's library, or a recipe", printable(command.library.string()),
                        error ? error.message() : "not a file"));
  }
  Json checks = Json::array();
  std::size_t findings = 0;
  supervise(command, [&](const TrialEvent& event) {
    const bool is_finding = event.verdict == Verdict::finding;
    findings += is_finding ? 1 : 0;
    checks.push_back({{"check", event.check}, {"result", word_for(event.verdict)}, {"detail", event.detail}});
    if (command.style.json || (command.style.quiet && !is_finding)) return;
    print_field(word_for(event.verdict), join({event.check, event.detail}, ": "));
    flush_results();
  });

  if (command.style.json) {
    print_json({{"plugin", command.library.string()}, {"checks", checks}, {"findings", findings}});
  } else if (!command.style.quiet) {
    print_field("Result", findings == 0 ? "passed" : count_text(findings, "finding"));
  }
  return findings == 0 ? exit_success : exit_refusal;
}

}  // namespace weightport::cli
