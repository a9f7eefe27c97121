#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string_view>
#include <thread>
#include <weightport/monitor.hpp>

namespace weightport {

// Not the machine's count: a cluster job is given a few of its cores.
unsigned usable_cores();

// The threads of one job, and its progress. The thread that made them works too, and it alone calls
// the monitor.
class Workers {
 public:
  // 0 threads chooses by the machine.
  Workers(unsigned threads, Monitor monitor);

  unsigned size() const { return size_; }

  void begin(std::string_view stage, std::uint64_t total_bytes);
  // Counts finished bytes, from any thread. Throws once the job is cancelled or has failed elsewhere.
  void advance(std::uint64_t bytes);
  // Tells the monitor where the job stands, which is its last chance to cancel.
  void report();

  // Runs `work` on every thread, or on this one alone if there are few `bytes` to move. Rethrows the
  // first failure, once all have stopped.
  void run(std::uint64_t bytes, const std::function<void()>& work);

 private:
  unsigned size_;
  Monitor monitor_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::string_view stage_;
  std::uint64_t total_ = 0;
  std::chrono::steady_clock::time_point last_report_;
  std::atomic<std::uint64_t> done_{0};
  std::atomic<bool> stopping_{false};
};

}  // namespace weightport
