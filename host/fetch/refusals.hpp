#pragma once

#include <stdexcept>
#include <string>

#include "http.hpp"

namespace weightport::fetch {

// The server does not give this file.
struct Unavailable : std::runtime_error {
  Unavailable(const std::string& message, bool says_so) : std::runtime_error(message), is_absent(says_so) {}
  bool is_absent;  // as opposed to denied, or answered with something else
};

// What a status means, and what to do about it. The server's own words are never repeated: they may quote
// the request, with its token.
Unavailable refusal_of(const Response& response);

// Runs `work`, and starts a failure's message with `name`.
template <class Work>
auto about(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    throw std::runtime_error(name + ": " + error.what());
  }
}

}  // namespace weightport::fetch
