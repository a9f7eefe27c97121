#include "remote/watch.hpp"

#include <utility>

#include "base/error.hpp"

namespace weightport {
namespace {

thread_local const DownloadWatch* innermost_watch = nullptr;

}  // namespace

DownloadWatch::DownloadWatch(const Monitor& monitor)
    : monitor_(monitor || innermost_watch == nullptr ? &monitor : innermost_watch->monitor_),
      outer_(std::exchange(innermost_watch, this)),
      outermost_(outer_ == nullptr ? this : outer_->outermost_) {}

DownloadWatch::~DownloadWatch() { innermost_watch = outer_; }

void DownloadWatch::report(const Progress& progress) {
  if (innermost_watch == nullptr) return;
  const Monitor& monitor = *innermost_watch->monitor_;
  if (monitor && !monitor(progress)) fail(Failure::cancelled, "the download was cancelled");
}

void DownloadWatch::note_failure(std::exception_ptr failure) {
  if (innermost_watch != nullptr) innermost_watch->outermost_->failure_ = std::move(failure);
}

void DownloadWatch::rethrow_failure() {
  if (innermost_watch != nullptr && innermost_watch->outermost_->failure_)
    std::rethrow_exception(innermost_watch->outermost_->failure_);
}

}  // namespace weightport
