#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/detail/text.hpp>

namespace weightport::sdk {

// The input or the request does not fit. Any other exception is reported as a fault of the plugin.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Joins text, numbers and shapes.
template <class... Parts>
std::string sentence(const Parts&... parts) {
  std::string out;
  (detail::append(out, parts), ...);
  return out;
}

inline std::string quote(std::string_view name) { return sentence("'", name, "'"); }

// Say which tensor or setting, what was expected, and what to try. The host adds the file's name.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Refusal(sentence(parts...));
}

namespace detail {

// The plugin's author made a mistake, whatever the input.
template <class... Parts>
[[noreturn]] void misuse(const Parts&... parts) {
  throw std::logic_error(sentence(parts...));
}

inline constexpr size_t most_names_in_a_message = 3;

// "'a', 'b', 'c' and 9 more"
std::string some_of(const std::vector<std::string>& names);

}  // namespace detail
}  // namespace weightport::sdk
