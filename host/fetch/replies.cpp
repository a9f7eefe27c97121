#include "replies.hpp"

#include "refusals.hpp"
#include "retries.hpp"
#include "version.hpp"

namespace weightport::fetch {
namespace {

template <class Try>
auto with_retries(const std::function<void()>& on_tick, const Try& attempt) {
  for (Retries retries;;) {
    try {
      return attempt();
    } catch (const NetworkError& error) {
      if (!retries.wait_after({}, error, on_tick)) throw std::runtime_error(last_words(error, false));
    }
  }
}

Reply try_text(const Url& url, const std::function<void()>& on_tick) {
  constexpr std::size_t largest = 64'000'000;
  Reply reply{.response = {.url = url}};
  get(url, {.on_response =
                [&](const Response& response) {
                  if (response.status != 200) throw refusal_of(response);
                  reply.response = response;
                  return true;
                },
            .on_data =
                [&](std::string_view data) {
                  if (reply.body.size() + data.size() > largest)
                    throw std::runtime_error("the server's reply passes the limit of 64 MB");
                  reply.body += data;
                },
            .on_tick = on_tick});
  return reply;
}

std::string try_range(const Url& url, const Excerpt& excerpt, const std::function<void()>& on_tick) {
  const Range wanted{excerpt.offset, excerpt.offset + excerpt.count - 1, excerpt.file_size};
  const std::string header =
      "Range: bytes=" + std::to_string(wanted.first) + "-" + std::to_string(wanted.last);
  bool is_given = false;
  std::string bytes;
  const auto accept = [&](const Response& response) {
    if (response.status >= 400 && response.status != 416) throw refusal_of(response);
    is_given = response.range() == wanted && !version_of(response).is_compressed;
    return is_given;
  };
  const auto store = [&](std::string_view data) {
    if (data.size() > excerpt.count - bytes.size())
      throw std::runtime_error("the server sent more than the range that it named");
    bytes += data;
  };
  get(url, {.headers_for = [&](const Response& /*next*/) { return std::vector{header}; },
            .on_response = accept,
            .on_data = store,
            .on_tick = on_tick});
  if (is_given && bytes.size() < excerpt.count) throw NetworkError("the download was cut short");
  return bytes;
}

}  // namespace

Reply get_text(const Url& url, const std::function<void()>& on_tick) {
  return with_retries(on_tick, [&] { return try_text(url, on_tick); });
}

std::string get_range(const Url& url, const Excerpt& excerpt, const std::function<void()>& on_tick) {
  return with_retries(on_tick, [&] { return try_range(url, excerpt, on_tick); });
}

}  // namespace weightport::fetch
