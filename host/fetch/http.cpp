#include "http.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <sstream>

#include "settings.hpp"

namespace weightport::fetch {
namespace {

constexpr int most_redirects = 20;

// The bundle that libcurl was built with may be in an environment that has since moved, and lacks the
// certificates that this machine's owner has added.
std::string certificate_bundle() {
  for (const char* variable : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (std::string chosen = setting(variable); !chosen.empty()) return chosen;
  }
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "";
}

std::string hub_authorization() {
  const std::string token = hub_token();
  return token.empty() ? "" : "Authorization: Bearer " + token;
}

bool is_among(long status, std::initializer_list<long> statuses) {
  return std::ranges::count(statuses, status) > 0;
}

// The hash in a header, which may be quoted; nothing where it has another form.
std::string hash_in(std::string text, std::size_t digits) {
  std::erase(text, '"');
  boost::to_lower(text);
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos ? text : "";
}

// Retry-After holds seconds, or a date by the server's clock. The hub says RateLimit: "api";r=0;t=SECONDS.
std::chrono::seconds wait_asked_by(const Response& response) {
  std::string text = response.header("retry-after");
  if (std::string limit = response.header("ratelimit"); text.empty() && response.status == 429) {
    std::erase(limit, ' ');
    if (const std::size_t at = limit.find(";t="); at != std::string::npos)
      text = limit.substr(at + 3, limit.find_first_not_of("0123456789", at + 3) - at - 3);
  }
  if (text.find_first_not_of("0123456789") == std::string::npos) {
    return std::chrono::seconds(std::strtol(text.c_str(), nullptr, 10));
  }
  const std::time_t now = curl_getdate(response.header("date").c_str(), nullptr);
  const std::time_t then = curl_getdate(text.c_str(), nullptr);
  return std::chrono::seconds(std::max<std::time_t>(0, then - (now < 0 ? std::time(nullptr) : now)));
}

// One request and its response.
class Exchange {
 public:
  Exchange(Response& response, const Handlers& handlers) : handlers_(handlers), response_(response) {
    set(CURLOPT_URL, response.url.text().c_str());
    set(CURLOPT_NOSIGNAL, 1L);  // several threads make requests
    set(CURLOPT_USERAGENT, "weightport");
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (const std::string bundle = certificate_bundle(); !bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
    if (const std::string folder = setting("SSL_CERT_DIR"); !folder.empty())
      set(CURLOPT_CAPATH, folder.c_str());
    // Compressed bytes cannot be resumed. libcurl decodes what a server compresses all the same.
    set(CURLOPT_ACCEPT_ENCODING, "identity");
    set(CURLOPT_HEADERFUNCTION, &receive<&Exchange::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &receive<&Exchange::take_data>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    for (const std::string& header : handlers.headers_for(response)) add_header(header);
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    curl_easy_cleanup(handle_);
    curl_slist_free_all(headers_);
  }

  void add_header(const std::string& header) {
    if (!header.empty()) headers_ = curl_slist_append(headers_, header.c_str());
  }
  void log_in(const std::string& credentials) {
    const std::size_t colon = credentials.find(':');
    set(CURLOPT_USERNAME, percent_decoded(credentials.substr(0, colon)).c_str());
    set(CURLOPT_PASSWORD, percent_decoded(credentials.substr(colon + 1)).c_str());
  }

  void perform() {
    set(CURLOPT_HTTPHEADER, headers_);
    const CURLcode code = curl_easy_perform(handle_);
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK && !declined_) fail(code);
    if (!answered_) throw NetworkError("the connection closed before the server had answered");
  }

  bool is_redirect() const { return is_among(response_.status, {301, 302, 303, 307, 308}); }

 private:
  using Clock = std::chrono::steady_clock;

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_, option, value);
  }
  template <class Value>
  Value info(CURLINFO what) const {
    Value value{};
    curl_easy_getinfo(handle_, what, &value);
    return value;
  }

  // No exception may pass through libcurl.
  bool guarded(const std::function<void()>& step) {
    try {
      step();
    } catch (...) {
      failure_ = std::current_exception();
    }
    return !failure_ && !declined_;
  }

  template <void (Exchange::*take_piece)(std::string_view)>
  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Exchange*>(context);
    const bool goes_on = self.guarded([&] { (self.*take_piece)({data, size}); });
    self.heard_at_ = Clock::now();
    return goes_on ? size : 0;
  }

  static int tick(void* context, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*upload_total*/,
                  curl_off_t /*uploaded*/) {
    auto& self = *static_cast<Exchange*>(context);
    return self.guarded([&] { self.keep_watch(); }) ? 0 : 1;
  }

  void keep_watch() {
    handlers_.on_tick();
    if (Clock::now() - heard_at_ < patience_) return;
    throw NetworkError("timed out: the server sent nothing for " + std::to_string(patience_.count()) + " s");
  }

  void take_header(std::string_view line) {
    if (answered_) return;
    if (line.starts_with("HTTP/")) response_.headers.clear();
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      const std::string name = boost::to_lower_copy(std::string(line.substr(0, colon)));
      std::string& value = response_.headers[name];
      value = (name == "link" && !value.empty() ? value + ", " : "") + trimmed(line.substr(colon + 1));
    } else if (trimmed(line).empty() && info<long>(CURLINFO_RESPONSE_CODE) >= 200) {
      answer();
    }
  }

  void take_data(std::string_view data) { handlers_.on_data(data); }

  void answer() {
    answered_ = true;
    response_.status = info<long>(CURLINFO_RESPONSE_CODE);
    if (is_among(response_.status, {408, 429, 500, 502, 503, 504})) {
      throw NetworkError("the server answered with HTTP status " + std::to_string(response_.status) +
                             (response_.status == 429 ? " (its rate limit is reached)" : ""),
                         NetworkError::Kind::passing, wait_asked_by(response_));
    }
    if (response_.commit.empty()) response_.commit = hash_in(response_.header("x-repo-commit"), 40);
    if (response_.sha256.empty()) response_.sha256 = hash_in(response_.header("x-linked-etag"), 64);
    const bool is_chunked = boost::to_lower_copy(response_.header("transfer-encoding")).ends_with("chunked");
    if (const std::string length = response_.header("content-length"); !length.empty() && !is_chunked) {
      response_.length = std::strtoull(length.c_str(), nullptr, 10);
    }
    response_.marks_its_end =
        response_.length || is_chunked || info<long>(CURLINFO_HTTP_VERSION) >= CURL_HTTP_VERSION_2_0;
    declined_ = is_redirect() || !handlers_.on_response(response_);
  }

  [[noreturn]] void fail(CURLcode code) const {
    // libcurl's own text repeats a proxy's address that it cannot parse, password and all.
    const std::string_view text = error_text_.data();
    const std::string reason(
        text.empty() || text.find('@') != std::string_view::npos ? curl_easy_strerror(code) : text);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
      throw std::runtime_error(reason + ". SSL_CERT_FILE, CURL_CA_BUNDLE and SSL_CERT_DIR say whom to trust");
    }
    if (code == CURLE_BAD_CONTENT_ENCODING) throw std::runtime_error("it cannot be decompressed: " + reason);
    if (code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
        code == CURLE_COULDNT_CONNECT) {
      throw NetworkError(reason, NetworkError::Kind::unreachable);
    }
    throw NetworkError(answered_ ? "the download was cut short: " + reason : reason);
  }

  const Handlers& handlers_;
  Response& response_;
  CURL* handle_ = curl_easy_init();
  curl_slist* headers_ = nullptr;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::exception_ptr failure_;
  std::chrono::seconds patience_ = patience();
  Clock::time_point heard_at_ = Clock::now();
  bool answered_ = false;
  bool declined_ = false;
};

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<Range> Response::range() const {
  std::istringstream text(header("content-range"));
  Range range;
  std::string unit;
  char separator = 0;
  text >> unit >> range.first >> separator >> range.last >> separator >> range.file_size;
  if (status != 206 || !text || range.first > range.last || range.last >= range.file_size)
    return std::nullopt;
  return range;
}

void get(const Url& url, const Handlers& handlers) {
  Response response{.url = url};
  bool has_left = false;
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    has_left = has_left || response.url.origin() != url.origin();
    Exchange exchange(response, handlers);
    if (!has_left && !url.credentials().empty()) {
      exchange.log_in(url.credentials());
    } else if (!has_left && is_on_hub(url)) {
      exchange.add_header(hub_authorization());
    }
    exchange.perform();
    if (!exchange.is_redirect()) return;

    const std::string location = response.header("location");
    if (location.empty()) throw std::runtime_error("the server redirects, but does not say where to");
    const Url next = response.url.following(location);
    if (response.url.is_secure() && !next.is_secure()) {
      throw std::runtime_error("the server redirects from https to " + next.shown() +
                               ", where anyone on the way could change the file");
    }
    response = Response{.url = next, .commit = response.commit, .sha256 = response.sha256};
  }
  throw std::runtime_error("too many redirects");
}

}  // namespace weightport::fetch
