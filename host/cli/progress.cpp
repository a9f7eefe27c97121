#include "progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "signals.hpp"
#include "text.hpp"

namespace weightport::cli {
namespace {

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string duration_text(double seconds) {
  constexpr double longest = 100 * 3600 - 1;
  const auto whole = static_cast<unsigned>(std::min(seconds + 0.5, longest));
  if (whole < 3600) return text_of("{}:{:02}", whole / 60, whole % 60);
  return text_of("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string line_of(const Progress& progress, double bytes_per_second, std::size_t width) {
  const bool has_rate = bytes_per_second >= 1;
  const std::string rate = has_rate ? size_text(static_cast<std::uint64_t>(bytes_per_second)) + "/s" : "";
  if (progress.total == 0) return join({std::string(progress.stage), size_text(progress.done), rate}, "  ");

  const auto total = static_cast<double>(progress.total);
  const double share = std::min(1.0, static_cast<double>(progress.done) / total);
  const std::string left = has_rate ? duration_text((1 - share) * total / bytes_per_second) + " left" : "";
  constexpr std::size_t room_for_figures = 62;
  const std::size_t cells = std::min<std::size_t>(30, width - std::min(width, room_for_figures));
  std::string bar(static_cast<std::size_t>(share * static_cast<double>(cells)), '#');
  bar.resize(cells, '-');
  return join({std::string(progress.stage), cells < 5 ? "" : "[" + bar + "]",
               text_of("{:3}%", static_cast<int>(share * 100)),
               text_of("{} / {} ", size_text(progress.done), size_text(progress.total)), rate, left},
              " ");
}

}  // namespace

ProgressBar::ProgressBar(const Style& style) : visible_(!style.quiet && isatty(STDERR_FILENO) == 1) {
  defer_interruptions();
}

ProgressBar::~ProgressBar() { erase(); }

void ProgressBar::erase() {
  if (drawn_width_ > 0) std::fprintf(stderr, "\r%*s\r", static_cast<int>(drawn_width_), "");
  drawn_width_ = 0;
}

Monitor ProgressBar::monitor() {
  return [this](const Progress& progress) {
    if (visible_) update(progress);
    return !interrupted();
  };
}

void ProgressBar::update(const Progress& progress) {
  const Clock::time_point now = Clock::now();
  const bool starts = progress.stage != stage_ || progress.total != total_ || progress.done < done_;
  const bool ends = progress.done == progress.total && progress.done != done_;
  stage_ = progress.stage;
  total_ = progress.total;
  done_ = progress.done;
  if (starts) {
    started_at_ = now;
    done_at_start_ = progress.done;
  }
  if (!starts && !ends && now - drawn_at_ < std::chrono::milliseconds(100)) return;
  drawn_at_ = now;

  const double seconds = std::chrono::duration<double>(now - started_at_).count();
  const double rate = seconds > 0 ? static_cast<double>(progress.done - done_at_start_) / seconds : 0;
  draw(line_of(progress, rate, terminal_width()));
}

void ProgressBar::draw(std::string line) {
  // Spaces cover the line before, so that no terminal needs to know an escape sequence.
  drawn_width_ = std::min(std::max(drawn_width_, line.size()), terminal_width() - 1);
  line.resize(drawn_width_, ' ');
  std::fprintf(stderr, "\r%s", line.c_str());
}

}  // namespace weightport::cli
