// weightport-fetch CACHE_FOLDER: downloads a URL for the host (host/src/api/download.cpp).
//
// It reads the URL as one line, and answers in lines: any number of "progress DONE TOTAL", then either
// "done PATH", relative to the cache folder, or "error MESSAGE". It may be killed at any moment.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "cache.hpp"
#include "http.hpp"
#include "refresh.hpp"

namespace weightport::fetch {
namespace {

void say(std::string line) {
  std::ranges::replace(line, '\n', ' ');
  // Nobody listens where the host was killed.
  if (!(std::cout << line << '\n' << std::flush)) std::_Exit(EXIT_FAILURE);
}

void say_progress(std::uint64_t done, std::uint64_t total) {
  static std::chrono::steady_clock::time_point said_at;
  const auto now = std::chrono::steady_clock::now();
  if (now - said_at < std::chrono::milliseconds(50) && (total == 0 || done != total)) return;
  said_at = now;
  say("progress " + std::to_string(done) + " " + std::to_string(total));
}

// None where the file is no index; the host then says what is wrong with it.
std::set<std::string> shards_named_by(const std::filesystem::path& file) {
  constexpr std::uintmax_t largest_index = 256'000'000;
  if (file.extension() != ".json" || std::filesystem::file_size(file) > largest_index) return {};
  const auto index = nlohmann::json::parse(std::ifstream(file), nullptr, /*allow_exceptions=*/false);
  if (!index.contains("weight_map")) return {};
  std::set<std::string> shards;
  for (const auto& shard : index.at("weight_map")) {
    if (shard.is_string()) shards.insert(shard.get<std::string>());
  }
  for (const std::string& shard : shards) {
    if (is_safe_name(shard)) continue;
    throw std::runtime_error("the index names the shard '" + shard.substr(0, 300) +
                             "', which is not a file beside it");
  }
  return shards;
}

class Download {
 public:
  Download(const std::filesystem::path& cache, const Url& url)
      : url_(url),
        folder_(cache, url, [] { say_progress(0, 0); }),
        is_settled_(folder_.was_just_completed()) {}

  std::filesystem::path run() {
    const std::filesystem::path file = fetch(url_, url_.file_name());
    for (const std::string& shard : shards_named_by(file)) fetch(url_.sibling(shard), shard);
    folder_.set_complete(is_surely_whole_);
    return file;
  }

 private:
  std::filesystem::path fetch(const Url& url, const std::string& name) {
    CachedFile file(folder_, name);
    if (is_settled_ && file.whole_version()) return file.path();
    try {
      is_surely_whole_ = refresh(file, url, say_progress) && is_surely_whole_;
    } catch (const std::exception& error) {
      const auto* network = dynamic_cast<const NetworkError*>(&error);
      const bool is_offline = network != nullptr && network->kind == NetworkError::Kind::unreachable;
      is_settled_ = is_offline && folder_.is_complete() && file.whole_version();
      if (!is_settled_) throw std::runtime_error(url.shown() + ": " + error.what());
    }
    return file.path();
  }

  Url url_;
  CacheFolder folder_;
  bool is_settled_;  // the cache is taken as it is, without asking the server
  bool is_surely_whole_ = true;
};

}  // namespace
}  // namespace weightport::fetch

int main(int count, char** words) {
  using namespace weightport::fetch;
  std::string url;
  if (count != 2 || !std::getline(std::cin, url)) {
    std::cerr << "weightport-fetch is started by weightport; give that a URL as its input\n";
    return 2;
  }
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const std::filesystem::path cache = words[1];
    sweep_abandoned_parts(cache);
    const std::filesystem::path file = Download(cache, Url(url)).run();
    say("done " + file.lexically_relative(cache).string());
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    say(std::string("error ") + error.what());
    return EXIT_FAILURE;
  }
}
