// Replies that are small enough to be held in memory. Each is tried again as a download is.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "http.hpp"

namespace weightport::fetch {

struct Reply {
  Response response;
  std::string body;
};

// Throws Unavailable unless the status is 200.
Reply get_text(const Url& url, const std::function<void()>& on_tick);

struct Excerpt {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;  // at least 1
  std::uint64_t file_size = 0;
};

// Empty where the server will not give these bytes by themselves, or its file has another size.
std::string get_range(const Url& url, const Excerpt& excerpt, const std::function<void()>& on_tick);

}  // namespace weightport::fetch
