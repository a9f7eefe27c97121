// Runs the trial of a plugin in a child process, so that a crash or a hang is one more finding.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/child_process.hpp"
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

const char* word_for(Verdict verdict) {
  if (verdict == Verdict::passed) return "ok";
  return verdict == Verdict::skipped ? "skipped" : "finding";
}

void supervise(const CheckPlugin& command, const std::function<void(const TrialEvent&)>& record) {
  const std::chrono::seconds patience(command.seconds_per_step);
  defer_interruptions();
  const ScratchFolder scratch;
  auto last_word = std::chrono::steady_clock::now();
  const auto trial = [&](int socket) {
    const auto send = [socket](std::string_view line) { dprintf(socket, "%s\n", std::string(line).c_str()); };
    try_plugin(command, scratch.path(), [&](const TrialEvent& event) { send(encode(event)); });
    send(end_of_trial);
  };
  ChildProcess child("the plugin", trial, [&] {
    if (interrupted()) throw Error(Failure::cancelled, "the check was cancelled");
    if (std::chrono::steady_clock::now() - last_word <= patience) return;
    throw Error(Failure::helper,
                text_of("the plugin hung: no answer in {} s (see --timeout)", patience.count()));
  });
  std::string running;
  try {
    for (std::string line; (line = child.receive_line()) != end_of_trial;
         last_word = std::chrono::steady_clock::now()) {
      const TrialEvent event = decode(line);
      running = event.check;
      if (event.verdict != Verdict::started) record(event);
    }
  } catch (const Error& error) {
    if (error.kind() != Failure::helper) throw;
    record({Verdict::finding, running, error.what()});
  }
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
