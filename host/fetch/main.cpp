// weightport-fetch CACHE_FOLDER: downloads a URL for the host (host/src/convert/download.cpp).
//
// It reads the URL as one line, and answers in lines, with paths relative to the cache folder:
//
//     progress DONE TOTAL
//     check PATH            the host replies with a line: what is wrong with this file, or nothing
//     done PATH             or "error MESSAGE", as the last
//
// It may be killed at any moment.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "cache.hpp"
#include "model.hpp"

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

void ask_host_to_check(const std::filesystem::path& file) {
  say("check " + file.string());
  std::string fault;
  if (!std::getline(std::cin, fault)) std::_Exit(EXIT_FAILURE);
  if (!fault.empty()) throw std::runtime_error(fault);
}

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
    const auto check = [&](const std::filesystem::path& file) {
      ask_host_to_check(file.lexically_relative(cache));
    };
    const std::filesystem::path file = download_model(cache, Url(url), {say_progress, check});
    say("done " + file.lexically_relative(cache).string());
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    say(std::string("error ") + error.what());
    return EXIT_FAILURE;
  }
}
