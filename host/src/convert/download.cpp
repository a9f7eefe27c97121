// The transfer itself runs in weightport-fetch (host/fetch/main.cpp has the protocol). Linking libcurl here
// would slow every start, and clash with the TLS library of a program that embeds us.
#include "convert/download.hpp"

#include <algorithm>
#include <span>
#include <sstream>

#include "base/child_process.hpp"
#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"

namespace weightport {

bool is_url(std::string_view source) {
  const std::string start = lower_case(source.substr(0, 8));
  return start.starts_with("http://") || start.starts_with("https://");
}

std::filesystem::path download(const std::string& url, const Monitor& monitor) {
  if (std::ranges::any_of(url, [](unsigned char c) { return c < ' '; })) {
    fail(Failure::usage, "the URL holds a line break or another control character");
  }
  const auto helper = find_helper("weightport-fetch");
  if (!helper) {
    fail(Failure::helper,
         "a URL needs the helper program weightport-fetch, which is neither in {} nor on PATH. Download the "
         "file yourself, and give its path",
         escape(installation_folder().string()));
  }
  const auto cache = user_folder("XDG_CACHE_HOME", ".cache");
  if (!cache) fail(Failure::io, "there is no folder for downloads: set HOME or XDG_CACHE_HOME");

  Progress progress{.stage = "download"};
  const auto report = [&] {
    if (monitor && !monitor(progress)) fail(Failure::cancelled, "the download was cancelled");
  };
  ChildProcess fetch(*helper, {cache->string()}, report);
  // Not an argument, which other users of the machine could read.
  const std::string request = url + '\n';
  fetch.send(std::as_bytes(std::span(request)));

  while (true) {
    std::istringstream line(fetch.receive_line());
    std::string word;
    line >> word;
    if (word == "progress") {
      line >> progress.done >> progress.total;
      report();
      continue;
    }
    std::string text;
    std::getline(line >> std::ws, text);
    if (word == "done") return *cache / text;
    fail(word == "error" ? Failure::io : Failure::helper, "{}", escape(text));
  }
}

}  // namespace weightport
