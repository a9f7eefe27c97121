#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "url.hpp"

namespace weightport::fetch {

// The network failed, as opposed to the server refusing or the disk filling.
struct NetworkError : std::runtime_error {
  enum class Kind : char { unreachable, stalled, cut_short };

  NetworkError(Kind how, const std::string& message) : std::runtime_error(message), kind(how) {}
  Kind kind;
};

struct Response {
  long status = 0;
  std::string path;                            // after redirects
  std::map<std::string, std::string> headers;  // by lower-case name
  std::optional<std::uint64_t> length;
  bool marks_its_end = false;  // otherwise a broken connection looks like the end of the body

  // Empty where it is absent.
  std::string header(const std::string& name) const;
};

// Any of these may throw to stop the transfer.
struct Handlers {
  // Further request headers for a path, which may be that of a redirect.
  std::function<std::vector<std::string>(const std::string& path)> headers_for;
  // Given the response that is no redirect. Returns whether to read its body.
  std::function<bool(const Response&)> on_response;
  std::function<void(std::string_view)> on_data;
  // About once a second, even if nothing arrives.
  std::function<void()> on_tick;
};

// Follows redirects. HF_TOKEN goes to the hub, and a URL's credentials to its own origin, only as long as no
// redirect has left it.
void get(const Url& url, const Handlers& handlers);

bool is_on_hub(const Url& url);

}  // namespace weightport::fetch
