#include "http.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <cstdlib>
#include <exception>

namespace weightport::fetch {
namespace {

constexpr int most_redirects = 20;

std::string trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(blank) + 1));
}

std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : trimmed(value);
}

std::chrono::seconds stall_limit() {
  const long seconds = std::strtol(setting("WEIGHTPORT_FETCH_TIMEOUT").c_str(), nullptr, 10);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, 86400L) : 30);
}

// The bundle that libcurl was built with may be in an environment that has since moved, and lacks the
// certificates that this machine's owner has added.
std::string certificate_bundle() {
  if (std::string chosen = setting("SSL_CERT_FILE"); !chosen.empty()) return chosen;
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "";
}

std::string hub_authorization() {
  const std::string token = setting("HF_TOKEN");
  if (token.find_first_of("\r\n") != std::string::npos)
    throw std::runtime_error("HF_TOKEN holds a line break");
  return token.empty() ? "" : "Authorization: Bearer " + token;
}

// One request and its response.
class Exchange {
 public:
  Exchange(const Url& url, const Handlers& handlers) : handlers_(handlers), response_{.path = url.path()} {
    set(CURLOPT_URL, url.text().c_str());
    set(CURLOPT_USERAGENT, "weightport");
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (const std::string bundle = certificate_bundle(); !bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
    set(CURLOPT_HEADERFUNCTION, &receive<&Exchange::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &receive<&Exchange::take_data>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    add_header("Accept-Encoding: identity");
    for (const std::string& header : handlers.headers_for(response_.path)) add_header(header);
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

  // Returns where the server redirects to, if it does.
  std::optional<std::string> perform() {
    set(CURLOPT_HTTPHEADER, headers_);
    const CURLcode code = curl_easy_perform(handle_);
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK && !declined_) fail(code);
    if (!answered_) answer();
    if (!is_redirect()) return std::nullopt;
    const char* location = info<char*>(CURLINFO_REDIRECT_URL);
    if (location == nullptr) throw std::runtime_error("the server redirects, but does not say where to");
    return location;
  }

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
    throw NetworkError(answered_ ? NetworkError::Kind::stalled : NetworkError::Kind::unreachable,
                       "timed out: the server sent nothing for " + std::to_string(patience_.count()) + " s");
  }

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response_.headers.clear();
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string name(line.substr(0, colon));
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    response_.headers[name] = trimmed(line.substr(colon + 1));
  }

  void take_data(std::string_view data) {
    if (!answered_) answer();
    if (!is_redirect() && !declined_) handlers_.on_data(data);
    constexpr std::size_t longest_redirect_page = 1 << 20;
    if (is_redirect()) ignored_bytes_ += data.size();
    if (ignored_bytes_ > longest_redirect_page)
      throw std::runtime_error("the server's redirect does not end");
  }

  void answer() {
    answered_ = true;
    response_.status = info<long>(CURLINFO_RESPONSE_CODE);
    if (const auto length = info<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T); length >= 0)
      response_.length = length;
    response_.marks_its_end = response_.length || response_.header("transfer-encoding") == "chunked" ||
                              info<long>(CURLINFO_HTTP_VERSION) >= CURL_HTTP_VERSION_2_0;
    if (!is_redirect()) declined_ = !handlers_.on_response(response_);
  }

  bool is_redirect() const {
    constexpr std::array<long, 5> statuses{301, 302, 303, 307, 308};
    return std::ranges::count(statuses, response_.status) > 0;
  }

  [[noreturn]] void fail(CURLcode code) const {
    const std::string reason = error_text_.front() == '\0' ? curl_easy_strerror(code) : error_text_.data();
    if (code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
        code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT) {
      throw NetworkError(answered_ ? NetworkError::Kind::stalled : NetworkError::Kind::unreachable, reason);
    }
    if (code == CURLE_PEER_FAILED_VERIFICATION) {
      throw std::runtime_error(reason + ". To trust a private authority, set SSL_CERT_FILE");
    }
    if (info<long>(CURLINFO_RESPONSE_CODE) == 0) throw std::runtime_error(reason);
    throw NetworkError(NetworkError::Kind::cut_short, "the download was cut short: " + reason);
  }

  const Handlers& handlers_;
  Response response_;
  CURL* handle_ = curl_easy_init();
  curl_slist* headers_ = nullptr;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::exception_ptr failure_;
  std::chrono::seconds patience_ = stall_limit();
  Clock::time_point heard_at_ = Clock::now();
  std::size_t ignored_bytes_ = 0;
  bool answered_ = false;
  bool declined_ = false;
};

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

bool is_on_hub(const Url& url) {
  const std::string endpoint = setting("HF_ENDPOINT");
  try {
    return url.origin() == Url(endpoint.empty() ? "https://huggingface.co" : endpoint).origin();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string("HF_ENDPOINT: ") + error.what());
  }
}

void get(const Url& url, const Handlers& handlers) {
  Url next = url;
  bool has_left = false;
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    has_left = has_left || next.origin() != url.origin();
    Exchange exchange(next, handlers);
    if (!has_left && !url.credentials().empty()) {
      exchange.log_in(url.credentials());
    } else if (!has_left && is_on_hub(url)) {
      exchange.add_header(hub_authorization());
    }
    const std::optional<std::string> location = exchange.perform();
    if (!location) return;
    next = Url(*location);
  }
  throw std::runtime_error("too many redirects");
}

}  // namespace weightport::fetch
