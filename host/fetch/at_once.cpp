#include "at_once.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <thread>

namespace weightport::fetch {
namespace {

constexpr std::size_t most_at_once = 8;

// No std::exception, which a transfer would take for a fault of its own.
struct Stopped {};

}  // namespace

void transfer_at_once(const std::vector<std::uint64_t>& sizes,
                      const std::function<void(std::size_t index, const OnProgress&)>& transfer,
                      const OnProgress& on_progress) {
  const std::uint64_t total = std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0});
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::uint64_t sum = 0;
  std::exception_ptr failure;

  const auto run = [&](std::size_t index) {
    std::uint64_t counted = 0;
    const OnProgress report = [&](std::uint64_t done, std::uint64_t /*total*/) {
      const std::scoped_lock lock(mutex);
      if (failure) throw Stopped();
      done = std::clamp(done, counted, sizes[index]);
      sum += done - counted;
      counted = done;
      on_progress(sum, total);
    };
    transfer(index, report);
    report(sizes[index], 0);
  };
  const auto work = [&] {
    try {
      for (std::size_t index = next++; index < sizes.size(); index = next++) run(index);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads(std::min(most_at_once, sizes.size()));
    for (std::jthread& thread : threads) thread = std::jthread(work);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace weightport::fetch
