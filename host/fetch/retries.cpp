#include "retries.hpp"

#include <algorithm>
#include <thread>

#include "settings.hpp"

namespace weightport::fetch {
namespace {

constexpr int most_tries_in_vain = 5;
constexpr std::chrono::seconds longest_wait{300};

}  // namespace

bool Retries::wait_after(Gain gain, const NetworkError& error, const std::function<void()>& on_wait) {
  // Bytes that only replace earlier ones are no progress, however often they come.
  if (gain.has_started_over) ++starts_;
  in_vain_ = gain.has_received ? 0 : in_vain_ + 1;
  has_received_ = has_received_ || gain.has_received;
  const bool is_down = error.kind == NetworkError::Kind::unreachable && !has_received_;
  if (is_down || std::max(starts_, in_vain_) >= most_tries_in_vain || error.retry_after > longest_wait) {
    return false;
  }
  // Half a second at first, by default, and twice as long each time.
  const auto pause = std::chrono::milliseconds(patience()) / 120 * (in_vain_ == 0 ? 0 : 1 << in_vain_);
  const auto until =
      std::chrono::steady_clock::now() + std::max<std::chrono::milliseconds>(pause, error.retry_after);
  while (std::chrono::steady_clock::now() < until) {
    on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

std::string last_words(const NetworkError& error, bool can_resume) {
  std::string text = error.what();
  if (error.retry_after > longest_wait) {
    text += ", and asks to be left alone for " + std::to_string(error.retry_after.count()) + " s";
  }
  return can_resume ? text + ". Run the command again to resume" : text;
}

}  // namespace weightport::fetch
