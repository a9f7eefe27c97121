#pragma once

#include <pthread.h>

#include <mutex>

namespace weightport {

// A mutex of the whole process, one for each `Owner`. A fork waits for it, so that the child never finds it
// locked by a thread that it lacks.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static constinit std::mutex mutex;
  const auto unlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int registered = pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  return mutex;
}

}  // namespace weightport
