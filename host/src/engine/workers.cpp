#include "engine/workers.hpp"

#include <sched.h>

#include <algorithm>
#include <exception>
#include <system_error>
#include <vector>

#include "base/error.hpp"

namespace weightport {
namespace {

// Writes to one file take turns in the kernel, so more threads than this only wait.
constexpr unsigned most_useful_threads = 4;
constexpr unsigned most_threads = 64;
constexpr std::uint64_t bytes_worth_a_thread = 1 << 20;
constexpr std::chrono::milliseconds report_interval{10};

}  // namespace

unsigned usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<unsigned>(CPU_COUNT(&cores))
                                                         : most_useful_threads;
}

Workers::Workers(unsigned threads, Monitor monitor)
    : size_(threads == 0 ? std::min(usable_cores(), most_useful_threads) : std::min(threads, most_threads)),
      monitor_(std::move(monitor)) {}

void Workers::begin(std::string_view stage, std::uint64_t total_bytes) {
  stage_ = stage;
  total_ = total_bytes;
  done_ = 0;
  report();
}

void Workers::advance(std::uint64_t bytes) {
  done_.fetch_add(bytes, std::memory_order_relaxed);
  if (stopping_) fail(Failure::cancelled, "cancelled");
  if (monitor_ && std::this_thread::get_id() == owner_ &&
      std::chrono::steady_clock::now() - last_report_ >= report_interval) {
    report();
  }
}

void Workers::report() {
  last_report_ = std::chrono::steady_clock::now();
  if (monitor_ && !monitor_({stage_, done_, total_})) fail(Failure::cancelled, "cancelled");
}

void Workers::run(std::uint64_t bytes, const std::function<void()>& work) {
  std::exception_ptr failure;
  const auto guarded = [&] {
    try {
      work();
    } catch (...) {
      if (!stopping_.exchange(true)) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> others;
    const std::uint64_t wanted = std::min<std::uint64_t>(size_, bytes / bytes_worth_a_thread);
    others.reserve(wanted);
    try {
      while (others.size() + 1 < wanted) others.emplace_back(guarded);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that started do the work
    }
    guarded();
  }
  stopping_ = false;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace weightport
