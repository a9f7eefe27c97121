#include "refresh.hpp"

#include "hashes.hpp"
#include "http.hpp"
#include "retries.hpp"

namespace weightport::fetch {
namespace {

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

  Refreshed result() const { return {commit_, size_left_there_}; }
  bool is_receiving() const { return receiving_.has_value(); }
  Gain gain() const {
    return {.has_received = done_ > first_, .has_started_over = receiving_ && first_ == 0};
  }

 private:
  // A part that is whole lacks only its checks, and there is no asking for an empty range.
  std::uint64_t resumes_at() const {
    return part_->size == 0 ? file_.part_size() : std::min(file_.part_size(), part_->size - 1);
  }

  Version version_in(const Response& response) const {
    Version version = version_of(response);
    if (!wanted_.hash.empty()) version.hash = wanted_.hash;
    return version;
  }

  // A date is no such condition: a server says "not modified" of a file that an older one has replaced.
  bool can_ask_if_changed(const Response& next) const {
    const std::optional<Version>& whole = file_.whole_version();
    return !part_ && whole && !whole->etag.empty() && whole->resource == next.url.shown() &&
           whole->hash == next.sha256;
  }

  std::vector<std::string> conditions(const Response& next) {
    asked_if_changed_ = can_ask_if_changed(next);
    const std::string first_byte = wanted_.size_will_do ? "Range: bytes=0-0" : "";
    if (asked_if_changed_) return {"If-None-Match: " + file_.whole_version()->etag, first_byte};
    if (!part_ || wanted_.size_will_do) return {first_byte};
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
      start(version_in(response));
    } else if (wanted_.size_will_do && response.range()) {
      size_left_there_ = response.range()->file_size;
    } else if (part_ && !wanted_.size_will_do && (response.status == 206 || response.status == 416)) {
      resume(response);
    } else if (response.status != 304 || !asked_if_changed_) {
      throw refusal_of(response);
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
    Version version = version_in(response);
    const std::optional<Range> range = response.range();
    const bool follows_on = range && range->first == resumes_at();
    version.size = range ? range->file_size : 0;
    if (part_->size == 0) part_->size = version.size;
    // A store may sign its redirects in the path.
    if (follows_a_try_) part_->resource = version.resource;
    if (!follows_on || version.is_compressed || !is_same(*part_, version)) {
      outcome_ = Outcome::part_unusable;
      return;
    }
    file_.resume(range->first);
    receiving_ = version;
    done_ = first_ = range->first;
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
    if (!version.hash.empty()) {
      const std::string found =
          hash_of_file(file_.part_path(), version.hash.size(), [this] { on_progress_(done_, 0); });
      if (found != version.hash) {
        throw std::runtime_error(std::string("it arrived damaged: its ") +
                                 (found.size() == 64 ? "SHA-256" : "git") + " hash is " + found +
                                 ", but the server gives " + version.hash);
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
  std::optional<std::uint64_t> size_left_there_;
  std::uint64_t first_ = 0;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  Outcome outcome_ = Outcome::current;
};

// The branch has moved on since the first file came.
Url pinned(const Wanted& wanted, const Url& tried) {
  const std::optional<Url> url = wanted.url.at_commit(wanted.commit);
  if (url && url->text() != tried.text()) return *url;
  throw std::runtime_error(
      "the repository changed during the download, and this file is not to be had at commit " +
      wanted.commit + ", which the others are from. Run the command again");
}

}  // namespace

Refreshed refresh(CachedFile& file, const Wanted& wanted, const OnProgress& on_progress) {
  Url url = wanted.url;
  Retries retries;
  while (true) {
    Attempt attempt(file, wanted, retries.has_received(), on_progress);
    try {
      switch (attempt.run(url)) {
        case Attempt::Outcome::current: return attempt.result();
        case Attempt::Outcome::part_unusable: file.discard_part(); break;
        case Attempt::Outcome::other_commit: url = pinned(wanted, url); break;
      }
    } catch (const NetworkError& error) {
      if (!file.part_version()) file.discard_part();
      if (!retries.wait_after(attempt.gain(), error, [&] { on_progress(0, 0); })) {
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
