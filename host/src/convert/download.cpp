// The transfer itself runs in weightport-fetch (host/fetch/main.cpp has the protocol). Linking libcurl here
// would slow every start, and clash with the TLS library of a program that embeds us.
#include "convert/download.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <sstream>

#include "base/child_process.hpp"
#include "base/error.hpp"
#include "base/input_file.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"
#include "formats/identify.hpp"
#include "formats/place.hpp"

namespace weightport {
namespace {

// Why a file must stay out of the cache. What an option could mend is left for the caller to meet again.
std::optional<Error> fault_of(const std::filesystem::path& file, const std::string& select,
                              const std::function<void()>& on_progress) {
  bool is_archive = false;
  try {
    const Place place = locate(file);
    is_archive = !place.file;
    const Weights weights = is_archive ? read_weights(place, select) : read_input(*place.probe, select);
    for (const Tensor& tensor : weights.tensors) tensor.storage->check(on_progress);
  } catch (const Error& error) {
    if (error.kind() == Failure::cancelled) throw;
    // An archive may hold a pipeline, or a file that the user has yet to name.
    if (error.kind() != Failure::damaged && (error.kind() != Failure::unsupported || is_archive))
      return std::nullopt;
    std::string_view message = error.what();
    if (const std::string name = escape(file.string()) + ": "; message.starts_with(name)) {
      message.remove_prefix(name.size());
    }
    return Error(error.kind(), std::string(message));
  }
  return std::nullopt;
}

}  // namespace

bool is_url(std::string_view source) {
  const std::string start = lower_case(source.substr(0, 8));
  return start.starts_with("http://") || start.starts_with("https://");
}

std::filesystem::path download(const std::string& url, const std::string& select, const Monitor& monitor) {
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
  const auto send_line = [&](std::string text) { fetch.send(std::as_bytes(std::span(text += '\n'))); };
  // Not an argument, which other users of the machine could read.
  send_line(url);

  std::optional<Error> fault;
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
    if (word != "check")
      fail(word != "error" ? Failure::helper : fault ? fault->kind() : Failure::io, "{}", escape(text));
    fault = fault_of(*cache / text, select, report);
    send_line(fault ? fault->what() : "");
  }
}

}  // namespace weightport
