#pragma once

#include <chrono>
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

// A failure that another try may mend.
struct NetworkError : std::runtime_error {
  enum class Kind : char { passing, unreachable };

  explicit NetworkError(const std::string& message, Kind how = Kind::passing, std::chrono::seconds wait = {})
      : std::runtime_error(message), kind(how), retry_after(wait) {}
  Kind kind;
  std::chrono::seconds retry_after;
};

struct Range {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::uint64_t file_size = 0;

  bool operator==(const Range&) const = default;
};

struct Response {
  Url url;  // after redirects
  // A hub gives these two with the redirect to the file's store.
  std::string commit;
  std::string sha256;

  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::optional<std::uint64_t> length;
  bool marks_its_end = false;  // otherwise a broken connection looks like the end of the body

  // Empty where it is absent.
  std::string header(const std::string& name) const;
  // Nothing unless the body is a range, which lies within the file.
  std::optional<Range> range() const;
};

// Any of these may throw to stop the transfer.
struct Handlers {
  // Further headers for a request, of whose response the URL is known, and what the redirects told.
  std::function<std::vector<std::string>(const Response&)> headers_for = [](const Response&) {
    return std::vector<std::string>();
  };
  // Given the response that is no redirect. Returns whether to read its body.
  std::function<bool(const Response&)> on_response;
  // The body, decompressed.
  std::function<void(std::string_view)> on_data;
  // About once a second, even if nothing arrives.
  std::function<void()> on_tick;
};

// Follows redirects, but not from https to http. The hub's token goes to the hub, and a URL's credentials to
// its own origin, only as long as no redirect has left it. A status that asks for another try is a
// NetworkError.
void get(const Url& url, const Handlers& handlers);

}  // namespace weightport::fetch
