#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>
#include <weightport/error.hpp>

#include "base/text.hpp"

namespace weightport {

// Pass every name or path from outside through quote() or escape() first.
template <class... Arguments>
[[noreturn]] void fail(Failure kind, fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Error(kind, text_of(message, std::forward<Arguments>(arguments)...));
}

// Throws Failure::io as "PATH: cannot ACTION: REASON".
[[noreturn]] void fail_io(std::string_view path, std::string_view action, int error_number = errno);

}  // namespace weightport
