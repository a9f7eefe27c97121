#include "remote/helper.hpp"

#include <span>
#include <sstream>

#include "base/child_process.hpp"
#include "base/error.hpp"
#include "base/installation.hpp"
#include "remote/watch.hpp"

namespace weightport {
namespace {

std::vector<std::string> converse(const std::string& request, const FaultFinder& find_fault) {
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
  const std::function<void()> report = [&] { DownloadWatch::report(progress); };
  ChildProcess fetch(*helper, {cache->string()}, report);
  const auto send_line = [&](std::string text) { fetch.send(std::as_bytes(std::span(text += '\n'))); };
  // Not an argument, which other users of the machine could read.
  send_line(request);

  std::vector<std::string> parts;
  std::optional<Error> fault;
  while (true) {
    std::istringstream line(fetch.receive_line());
    std::string word;
    line >> word;
    if (word == "done") return parts;
    if (word == "progress") {
      line >> progress.done >> progress.total;
      report();
    } else if (std::size_t size = 0; word == "part" && line >> size) {
      fetch.receive(std::as_writable_bytes(std::span(parts.emplace_back(size, '\0'))));
    } else if (word == "check" && !parts.empty()) {
      fault = find_fault(parts.back(), report);
      parts.pop_back();
      send_line(fault ? fault->what() : "");
    } else {
      std::string text;
      std::getline(line >> std::ws, text);
      fail(word != "error" ? Failure::helper : fault ? fault->kind() : Failure::io, "{}", escape(text));
    }
  }
}

}  // namespace

std::vector<std::string> ask_fetcher(const std::string& request, const FaultFinder& find_fault) {
  DownloadWatch::rethrow_failure();
  try {
    return converse(request, find_fault);
  } catch (...) {
    DownloadWatch::note_failure(std::current_exception());
    throw;
  }
}

}  // namespace weightport
