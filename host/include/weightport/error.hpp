#pragma once

#include <stdexcept>
#include <string>

#define WEIGHTPORT_API __attribute__((visibility("default")))

namespace weightport {

// Why a call failed. The numbers are fixed; later releases may add kinds.
enum class Failure {
  usage = 1,           // the request itself is wrong: an unknown option, layout or extension
  io = 2,              // the system refused: no such file, no permission, no space, no network
  unsupported = 3,     // a format or dtype that cannot be read, or that the output cannot hold
  damaged = 4,         // cut short, a wrong checksum, or at odds with itself
  limit = 5,           // past a stated limit on size, nesting or count
  ambiguous = 6,       // several readings are possible, and an option must choose
  unknown_family = 7,  // no plugin recognises the checkpoint
  misfit = 8,          // a tensor is missing, unaccounted for, misshapen or would lose its value
  bad_plan = 9,        // a plan does not hold together
  plugin = 10,         // a plugin failed or broke its contract
  helper = 11,         // a helper program is missing or died
  exists = 12,         // the output is already there, or is the input
  cancelled = 13,      // the caller's monitor asked to stop
};

// The one exception that the host throws, apart from std::bad_alloc and those of the caller's own
// callbacks. The message is safe to print: control characters in names are escaped.
class WEIGHTPORT_API Error : public std::runtime_error {
 public:
  Error(Failure kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Failure kind() const noexcept { return kind_; }

 private:
  Failure kind_;
};

}  // namespace weightport
