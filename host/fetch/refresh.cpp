#include "refresh.hpp"

#include <sstream>

#include "http.hpp"

namespace weightport::fetch {
namespace {

constexpr int most_attempts = 5;

Version version_of(const Response& response) {
  Version version{.path = response.path, .size = response.length.value_or(0)};
  if (!response.marks_its_end) return version;
  version.etag = response.header("etag");
  // A file that changed in the second in which it was sent may change again under the same date.
  const std::string modified = response.header("last-modified");
  if (modified != response.header("date")) version.last_modified = modified;
  return version;
}

std::string refusal_of(const Response& response, const Url& url) {
  std::string text = "the server answered with HTTP status " + std::to_string(response.status);
  const bool is_denied = response.status == 401 || response.status == 403;
  if (is_denied && is_on_hub(url))
    return text + ". A private or gated model needs a token with access in HF_TOKEN";
  if (is_denied) return text + " (access denied)";
  return response.status == 404 ? text + " (not found). Check the URL" : text;
}

// One request for the file, or for the rest of it.
class Attempt {
 public:
  enum class Outcome : char { whole, perhaps_whole, part_unusable };

  Attempt(CachedFile& file, const Url& url, const OnProgress& on_progress)
      : file_(file), url_(url), on_progress_(on_progress) {}

  Outcome run() {
    get(url_, {.headers_for = [this](const std::string& path) { return conditions(path); },
               .on_response = [this](const Response& response) { return receiving_ = accept(response); },
               .on_data = [this](std::string_view data) { store(data); },
               .on_tick = [this] { on_progress_(done_, total_); }});
    if (!receiving_) return outcome_;
    if (total_ != 0 && done_ != total_) {
      throw NetworkError(
          NetworkError::Kind::cut_short,
          "the download was cut short, at byte " + std::to_string(done_) + " of " + std::to_string(total_));
    }
    file_.commit();
    return outcome_;
  }

  bool made_progress() const { return done_ > part_size_; }

 private:
  std::vector<std::string> conditions(const std::string& path) const {
    if (part_ && part_->path == path) {
      return {"Range: bytes=" + std::to_string(part_size_) + "-", "If-Range: " + part_->strong_validator()};
    }
    if (!whole_ || whole_->path != path) return {};
    if (!whole_->etag.empty()) return {"If-None-Match: " + whole_->etag};
    if (!whole_->last_modified.empty()) return {"If-Modified-Since: " + whole_->last_modified};
    return {};
  }

  bool accept(const Response& response) {
    const bool asked_for_rest = part_ && part_->path == response.path;
    if (response.status == 200) {
      file_.start(version_of(response));
      total_ = response.length.value_or(0);
      if (!response.marks_its_end) outcome_ = Outcome::perhaps_whole;
      return true;
    }
    if (asked_for_rest && (response.status == 206 || response.status == 416)) {
      if (response.status == 206 && continues(*part_, response)) return true;
      outcome_ = Outcome::part_unusable;
      return false;
    }
    if (response.status == 304 && !asked_for_rest && !conditions(response.path).empty()) return false;
    throw std::runtime_error(refusal_of(response, url_));
  }

  // Some servers ignore If-Range, so the range and the validators are checked here too.
  bool continues(const Version& part, const Response& response) {
    std::istringstream range(response.header("content-range"));
    std::string unit;
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::uint64_t size = 0;
    char separator = 0;
    range >> unit >> first >> separator >> last >> separator >> size;
    const std::string validator = response.header(part.etag.empty() ? "last-modified" : "etag");
    if (!range || first != part_size_ || size == 0 || (part.size != 0 && size != part.size) ||
        (!validator.empty() && validator != part.strong_validator())) {
      return false;
    }
    file_.resume();
    done_ = first;
    total_ = size;
    return true;
  }

  void store(std::string_view data) {
    file_.append(data);
    done_ += data.size();
    on_progress_(done_, total_);
  }

  CachedFile& file_;
  const Url& url_;
  const OnProgress& on_progress_;
  std::optional<Version> whole_ = file_.whole_version();
  std::optional<Version> part_ = file_.part_version();
  std::uint64_t part_size_ = part_ ? file_.part_size() : 0;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  bool receiving_ = false;
  Outcome outcome_ = Outcome::whole;
};

}  // namespace

bool refresh(CachedFile& file, const Url& url, const OnProgress& on_progress) {
  for (int attempts = 1;; ++attempts) {
    Attempt attempt(file, url, on_progress);
    try {
      const Attempt::Outcome outcome = attempt.run();
      if (outcome != Attempt::Outcome::part_unusable) return outcome == Attempt::Outcome::whole;
      file.discard_part();
    } catch (const NetworkError& error) {
      if (!file.part_version()) {
        file.discard_part();
        throw;
      }
      if (error.kind != NetworkError::Kind::cut_short || !attempt.made_progress() ||
          attempts >= most_attempts) {
        throw NetworkError(error.kind, std::string(error.what()) + ". Run the command again to resume");
      }
    }
  }
}

}  // namespace weightport::fetch
