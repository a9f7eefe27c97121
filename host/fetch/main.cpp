// weightport-fetch CACHE_FOLDER: answers one request of the host (host/src/remote/helper.cpp).
//
// It reads the request as one line:
//
//     url URL       downloads a model, and gives its path
//     look URL      the same, or else no path and a list of its files, of which some are still on the server
//     ranges JSON   gives excerpts of those. One that the server will not give is empty
//     list JSON     gives a repository's commit and files
//     get JSON      gives two parts for each of those files: the path of the whole, or else an excerpt
//
// It answers in lines:
//
//     progress DONE TOTAL
//     part SIZE     a part of the answer follows, as so many bytes
//     check         the last part was a file's path. The host replies with a line: what is wrong, or nothing
//     done          or "error MESSAGE", as the last
//
// It may be killed at any moment.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>

#include "at_once.hpp"
#include "cache.hpp"
#include "hub_files.hpp"
#include "hub_listing.hpp"
#include "model.hpp"
#include "replies.hpp"

namespace weightport::fetch {
namespace {

void say(std::string line, const std::string& bytes = "") {
  std::ranges::replace(line, '\n', ' ');
  // Nobody listens where the host was killed.
  if (!(std::cout << line << '\n' << bytes << std::flush)) std::_Exit(EXIT_FAILURE);
}

void say_part(const std::string& bytes) { say("part " + std::to_string(bytes.size()), bytes); }

void say_progress(std::uint64_t done, std::uint64_t total) {
  static std::chrono::steady_clock::time_point said_at;
  const auto now = std::chrono::steady_clock::now();
  if (now - said_at < std::chrono::milliseconds(50) && (total == 0 || done != total)) return;
  said_at = now;
  say("progress " + std::to_string(done) + " " + std::to_string(total));
}

void ask_host_to_check(const std::filesystem::path& file) {
  say_part(file);
  say("check");
  std::string fault;
  if (!std::getline(std::cin, fault)) std::_Exit(EXIT_FAILURE);
  if (!fault.empty()) throw std::runtime_error(fault);
}

void answer_url(const std::filesystem::path& cache, const Url& url, Extent extent) {
  const FetchedModel model = download_model(cache, url, extent, {say_progress, ask_host_to_check});
  say_part(model.files.empty() ? (model.folder / model.first).native() : "");
  if (model.files.empty()) return;
  const std::string shown = url.shown();
  say_part(shown.substr(0, shown.rfind('/')));
  say_part(model.first);
  for (const auto& [name, file] : model.files) {
    for (const std::string& part : {name, std::to_string(file.size), file.copy.native()}) say_part(part);
  }
}

void answer_ranges(const nlohmann::json& request) {
  const std::string model = request.at("url");
  const nlohmann::json& files = request.at("files");
  std::vector<std::uint64_t> sizes;
  for (const nlohmann::json& file : files) sizes.push_back(file.at("count"));
  std::vector<std::string> excerpts(sizes.size());
  const auto transfer = [&](std::size_t index, const OnProgress& on_progress) {
    const nlohmann::json& file = files[index];
    const Url url = url_of_file(Url(model), file.at("path"));
    excerpts[index] = about(url.shown(), [&] {
      return get_range(url, {file.at("offset"), sizes[index], file.at("size")}, [&] { on_progress(0, 0); });
    });
  };
  transfer_at_once(sizes, transfer, say_progress);
  std::ranges::for_each(excerpts, say_part);
}

void answer_list(const std::filesystem::path& cache, const nlohmann::json& request) {
  about(request.at("label"), [&] {
    say_part(listing_text(list_repository(cache, {request.at("kind"), request.at("id")},
                                          request.at("revision"), [] { say_progress(0, 0); })));
  });
}

void answer_get(const std::filesystem::path& cache, const nlohmann::json& request) {
  const Repository repository{request.at("kind"), request.at("id")};
  std::vector<HubRequest> files;
  std::vector<std::uint64_t> sizes;
  for (const nlohmann::json& file : request.at("files")) {
    files.push_back({request.at("commit"),
                     file.at("path"),
                     {file.at("size"), file.at("hash")},
                     file.at("offset"),
                     file.at("count"),
                     file.at("optional")});
    sizes.push_back(files.back().count > 0 ? files.back().count : files.back().file.size);
  }
  const std::string label = request.at("label");
  std::vector<Delivery> deliveries(files.size());
  const auto transfer = [&](std::size_t index, const OnProgress& on_progress) {
    deliveries[index] = about(label + "/" + files[index].path,
                              [&] { return get_from_hub(cache, repository, files[index], on_progress); });
  };
  transfer_at_once(sizes, transfer, say_progress);
  for (const Delivery& delivery : deliveries) {
    say_part(delivery.whole);
    say_part(delivery.bytes);
  }
}

void answer(const std::filesystem::path& cache, const std::string& verb, const std::string& rest) {
  if (verb == "get") return answer_get(cache, nlohmann::json::parse(rest));
  if (verb == "ranges") return answer_ranges(nlohmann::json::parse(rest));
  sweep_abandoned_parts(cache);
  if (verb == "list") return answer_list(cache, nlohmann::json::parse(rest));
  answer_url(cache, Url(rest), verb == "look" ? Extent::headers : Extent::whole);
}

}  // namespace
}  // namespace weightport::fetch

int main(int count, char** words) {
  using namespace weightport::fetch;
  std::string verb;
  std::string rest;
  if (count != 2 || !std::getline(std::cin, verb, ' ') || !std::getline(std::cin, rest)) {
    std::cerr << "weightport-fetch is started by weightport; give that a URL as its input\n";
    return 2;
  }
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  curl_global_init(CURL_GLOBAL_DEFAULT);
  try {
    answer(words[1], verb, rest);
    say("done");
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    say(std::string("error ") + error.what());
    return EXIT_FAILURE;
  }
}
