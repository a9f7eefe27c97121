#include "signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace weightport::cli {
namespace {

constexpr unsigned seconds_to_clean_up = 3;

std::atomic<int> interruption = 0;

void handle(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

void note_interruption(int number) {
  int none = 0;
  if (!interruption.compare_exchange_strong(none, number)) return;
  handle(SIGALRM, [](int) { end_if_interrupted(); });
  alarm(seconds_to_clean_up);
}

}  // namespace

void turn_write_signals_into_errors() {
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
}

void defer_interruptions() {
  handle(SIGINT, note_interruption);
  handle(SIGTERM, note_interruption);
  struct sigaction inherited{};
  sigaction(SIGHUP, nullptr, &inherited);
  const bool under_nohup = inherited.sa_handler == SIG_IGN;
  if (!under_nohup) handle(SIGHUP, note_interruption);
}

bool interrupted() { return interruption != 0; }

void end_if_interrupted() {
  if (!interrupted()) return;
  handle(interruption, SIG_DFL);
  kill(getpid(), interruption);
}

}  // namespace weightport::cli
