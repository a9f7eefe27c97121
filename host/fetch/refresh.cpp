#include "refresh.hpp"

#include <sstream>
#include <thread>

#include "http.hpp"
#include "settings.hpp"
#include "sha256.hpp"

namespace weightport::fetch {
namespace {

constexpr int most_tries_in_vain = 5;
constexpr std::chrono::seconds longest_wait{300};

Unavailable refusal_of(const Response& response, const Url& url) {
  std::string text = "the server answered with HTTP status " + std::to_string(response.status);
  const bool is_absent = response.status == 404 || response.status == 410;
  if (is_absent) text += " (not found). Check the URL";
  if (response.status == 401 || response.status == 403) {
    text += is_on_hub(url) ? ". A private or gated model needs a token with access in HF_TOKEN"
                           : " (access denied)";
  }
  return {text, is_absent};
}

// One request for the file, or for the rest of it.
class Attempt {
 public:
  enum class Outcome : char { current, part_unusable, other_commit };

  // `follows_a_try` of this run: the part is then known to be of what this URL gave moments ago.
  Attempt(CachedFile& file, const Wanted& wanted, bool follows_a_try, const OnProgress& on_progress)
      : file_(file), wanted_(wanted), on_progress_(on_progress), follows_a_try_(follows_a_try) {}

  Outcome run(const Url& url) {
    is_pinned_ = url.text() != wanted_.url.text();
    get(url, {.headers_for = [this](const Response& next) { return conditions(next); },
              .on_response = [this](const Response& response) { return accept(response); },
              .on_data = [this](std::string_view data) { store(data); },
              .on_tick = [this] { on_progress_(done_, total_); }});
    if (receiving_) finish(*receiving_);
    return outcome_;
  }

  const std::string& commit() const { return commit_; }
  bool is_receiving() const { return receiving_.has_value(); }
  bool has_received() const { return done_ > first_; }
  bool has_started_over() const { return receiving_ && first_ == 0; }

 private:
  // A part that is whole lacks only its checks, and there is no asking for an empty range.
  std::uint64_t resumes_at() const {
    return part_->size == 0 ? file_.part_size() : std::min(file_.part_size(), part_->size - 1);
  }

  // A date is no such condition: a server says "not modified" of a file that an older one has replaced.
  bool can_ask_if_changed(const Response& next) const {
    const std::optional<Version>& whole = file_.whole_version();
    return !part_ && whole && !whole->etag.empty() && whole->resource == next.url.shown() &&
           whole->sha256 == next.sha256;
  }

  std::vector<std::string> conditions(const Response& next) {
    asked_if_changed_ = can_ask_if_changed(next);
    if (asked_if_changed_) return {"If-None-Match: " + file_.whole_version()->etag};
    if (!part_) return {};
    const std::string validator = part_->strong_validator();
    return {"Range: bytes=" + std::to_string(resumes_at()) + "-",
            validator.empty() ? "" : "If-Range: " + validator};
  }

  bool accept(const Response& response) {
    commit_ = response.commit;
    // A server that knows no such revision also answers "not found", but names no commit.
    const bool is_in_doubt = !commit_.empty() || (is_pinned_ && response.status >= 400);
    if (!wanted_.commit.empty() && commit_ != wanted_.commit && is_in_doubt) {
      outcome_ = Outcome::other_commit;
    } else if (response.status == 200) {
      start(version_of(response));
    } else if (part_ && (response.status == 206 || response.status == 416)) {
      resume(response);
    } else if (response.status != 304 || !asked_if_changed_) {
      throw refusal_of(response, wanted_.url);
    }
    return receiving_.has_value();
  }

  void start(const Version& version) {
    if (file_.whole_version() && is_same(*file_.whole_version(), version)) return file_.discard_part();
    file_.start(version);
    receiving_ = version;
    total_ = version.is_compressed ? 0 : version.size;
  }

  // Some servers ignore If-Range, so the range and the validators are checked here too.
  void resume(const Response& response) {
    Version version = version_of(response);
    std::istringstream range(response.header("content-range"));
    std::string unit;
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    char separator = 0;
    range >> unit >> first >> separator >> last >> separator >> version.size;
    const bool follows_on = response.status == 206 && range && first == resumes_at() && first < version.size;
    if (part_->size == 0) part_->size = version.size;
    // A store may sign its redirects in the path.
    if (follows_a_try_) part_->resource = version.resource;
    if (!follows_on || version.is_compressed || !is_same(*part_, version)) {
      outcome_ = Outcome::part_unusable;
      return;
    }
    file_.resume(first);
    receiving_ = version;
    done_ = first_ = first;
    total_ = version.size;
  }

  void store(std::string_view data) {
    wanted_.check_piece(done_, data);
    file_.append(data);
    done_ += data.size();
    on_progress_(done_, total_);
  }

  void finish(const Version& version) {
    if (total_ != 0 && done_ != total_) {
      throw NetworkError("the download was cut short, at byte " + std::to_string(done_) + " of " +
                         std::to_string(total_));
    }
    if (!version.sha256.empty()) {
      std::ifstream bytes(file_.part_path(), std::ios::binary);
      const std::string found = sha256_of(bytes, [this] { on_progress_(done_, 0); });
      if (found != version.sha256) {
        throw std::runtime_error("it arrived damaged: its SHA-256 is " + found + ", but the server gives " +
                                 version.sha256);
      }
    }
    wanted_.check_whole(file_.part_path());
    file_.stage(version);
  }

  CachedFile& file_;
  const Wanted& wanted_;
  const OnProgress& on_progress_;
  bool follows_a_try_;
  bool is_pinned_ = false;
  bool asked_if_changed_ = false;
  std::optional<Version> part_ = file_.part_version();
  std::optional<Version> receiving_;
  std::string commit_;
  std::uint64_t first_ = 0;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  Outcome outcome_ = Outcome::current;
};

// Decides whether a failure gets another try, and waits for it.
class Retries {
 public:
  bool has_received() const { return has_received_; }

  bool wait_after(const Attempt& attempt, const NetworkError& error, const std::function<void()>& on_wait) {
    // Bytes that only replace earlier ones are no progress, however often they come.
    if (attempt.has_started_over()) ++starts_;
    in_vain_ = attempt.has_received() ? 0 : in_vain_ + 1;
    has_received_ = has_received_ || attempt.has_received();
    const bool is_down = error.kind == NetworkError::Kind::unreachable && !has_received_;
    if (is_down || std::max(starts_, in_vain_) >= most_tries_in_vain || error.retry_after > longest_wait) {
      return false;
    }
    // Half a second at first, by default, and twice as long each time.
    const auto pause = std::chrono::milliseconds(patience()) / 120 * (in_vain_ == 0 ? 0 : 1 << in_vain_);
    const auto until =
        std::chrono::steady_clock::now() + std::max<std::chrono::milliseconds>(pause, error.retry_after);
    while (std::chrono::steady_clock::now() < until) {
      on_wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return true;
  }

 private:
  int starts_ = 0;
  int in_vain_ = 0;
  bool has_received_ = false;
};

std::string last_words(const NetworkError& error, bool can_resume) {
  std::string text = error.what();
  if (error.retry_after > longest_wait) {
    text += ", and asks to be left alone for " + std::to_string(error.retry_after.count()) + " s";
  }
  return can_resume ? text + ". Run the command again to resume" : text;
}

// The branch has moved on since the first file came.
Url pinned(const Wanted& wanted, const Url& tried) {
  const std::optional<Url> url = wanted.url.at_commit(wanted.commit);
  if (url && url->text() != tried.text()) return *url;
  throw std::runtime_error(
      "the repository changed during the download, and this file is not to be had at commit " +
      wanted.commit + ", which the others are from. Run the command again");
}

}  // namespace

std::string refresh(CachedFile& file, const Wanted& wanted, const OnProgress& on_progress) {
  Url url = wanted.url;
  Retries retries;
  while (true) {
    Attempt attempt(file, wanted, retries.has_received(), on_progress);
    try {
      switch (attempt.run(url)) {
        case Attempt::Outcome::current: return attempt.commit();
        case Attempt::Outcome::part_unusable: file.discard_part(); break;
        case Attempt::Outcome::other_commit: url = pinned(wanted, url); break;
      }
    } catch (const NetworkError& error) {
      if (!file.part_version()) file.discard_part();
      if (!retries.wait_after(attempt, error, [&] { on_progress(0, 0); })) {
        throw std::runtime_error(last_words(error, file.part_version().has_value()));
      }
    } catch (const std::exception&) {
      // A part outlives a refused request, such as one whose token has expired, but not a fault of its own.
      if (attempt.is_receiving()) file.discard_part();
      throw;
    }
  }
}

}  // namespace weightport::fetch
