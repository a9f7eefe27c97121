// A remote file is fetched when it is first read, which may be anywhere in a job.
#pragma once

#include <exception>
#include <type_traits>
#include <weightport/monitor.hpp>

namespace weightport {

// Stands for one thread's downloads while it lives. It may lie within another.
class DownloadWatch {
 public:
  explicit DownloadWatch(const Monitor& monitor);
  DownloadWatch(const DownloadWatch&) = delete;
  DownloadWatch& operator=(const DownloadWatch&) = delete;
  ~DownloadWatch();

  // These three act on the calling thread's watches, if it has any.
  static void report(const Progress& progress);
  static void note_failure(std::exception_ptr failure);
  static void rethrow_failure();

 private:
  const Monitor* monitor_;
  const DownloadWatch* outer_;
  const DownloadWatch* outermost_;
  mutable std::exception_ptr failure_;
};

// Runs `work`, and tells `monitor`, or else an outer one, of its downloads. One that fails is this call's
// failure even if `work` goes on: code that passes over a broken side file must not pass over a broken
// network.
template <class Work>
auto watching_downloads(const Monitor& monitor, const Work& work) {
  const DownloadWatch watch(monitor);
  try {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      DownloadWatch::rethrow_failure();
    } else {
      auto result = work();
      DownloadWatch::rethrow_failure();
      return result;
    }
  } catch (...) {
    DownloadWatch::rethrow_failure();
    throw;
  }
}

}  // namespace weightport
