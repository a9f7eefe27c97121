// A fork copies one thread alone, so a lock that another held inside the host or a plugin would never open in
// the child. Python's fork therefore waits until every other thread has left the host, or reports progress.
#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>

namespace weightport::python {

class ForkGate {
 public:
  void enter() {
    const std::scoped_lock turn(turnstile_);
    inside_.lock_shared();
  }
  void leave() { inside_.unlock_shared(); }

  void close() {
    turnstile_.lock();
    inside_.lock();
  }
  void open() {
    inside_.unlock();
    turnstile_.unlock();
  }
  // The locks count threads that the child lacks.
  void renew_in_child() { std::construct_at(this); }

 private:
  std::mutex turnstile_;  // keeps a stream of calls from holding a fork off for ever
  std::shared_mutex inside_;
};

}  // namespace weightport::python
