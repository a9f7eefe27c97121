// Readers say what is wrong; the file and the tensor are added on the way out.
#pragma once

#include <string>
#include <string_view>

#include "base/error.hpp"

namespace weightport {

[[noreturn]] inline void fail_truncated(std::string_view evidence) {
  fail(Failure::damaged, "the file is truncated: {}. Download or copy it again", evidence);
}

// Runs `work`, and leads any error's message with the file's name.
template <class Work>
auto in_file(std::string_view name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const std::string shown = escape(name);
    const std::string_view message = error.what();
    if (message.starts_with(shown + ": ") || message.starts_with(shown + " changed ")) throw;
    fail(error.kind(), "{}: {}", shown, message);
  }
}

template <class Work>
auto in_tensor(std::string_view name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() == Failure::io) throw;
    fail(error.kind(), "{}: {}", quote(name), error.what());
  }
}

}  // namespace weightport
