#pragma once

#include <functional>
#include <string>

#include "http.hpp"

namespace weightport::fetch {

// What a try that failed has left for the next.
struct Gain {
  bool has_received = false;
  bool has_started_over = false;
};

// Decides whether a failure gets another try, and waits for it.
class Retries {
 public:
  bool has_received() const { return has_received_; }
  bool wait_after(Gain gain, const NetworkError& error, const std::function<void()>& on_wait);

 private:
  int starts_ = 0;
  int in_vain_ = 0;
  bool has_received_ = false;
};

// The message for a failure that gets no further try.
std::string last_words(const NetworkError& error, bool can_resume);

}  // namespace weightport::fetch
