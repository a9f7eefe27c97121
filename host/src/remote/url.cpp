#include <algorithm>

#include "base/error.hpp"
#include "base/json.hpp"
#include "formats/identify.hpp"
#include "formats/place.hpp"
#include "formats/shard_number.hpp"
#include "remote/helper.hpp"
#include "remote/inputs.hpp"
#include "remote/remote_store.hpp"

namespace weightport {
namespace {

// Why a file must stay out of the cache. What an option could mend is left for the caller to meet again.
std::optional<Error> fault_of(const std::filesystem::path& file, const std::string& select,
                              const std::function<void()>& on_progress) {
  bool is_archive = false;
  bool is_split = false;
  try {
    const Place place = locate(file);
    is_archive = !place.file;
    is_split = place.file && place.probe->has_at(0, "GGUF") && find_shard_number(place.name);
    const Weights weights = is_archive ? read_weights(place, select) : read_input(*place.probe, select);
    for (const Tensor& tensor : weights.tensors) tensor.storage->check(on_progress);
  } catch (const Error& error) {
    if (error.kind() == Failure::cancelled) throw;
    // An archive may hold a pipeline, or a file that the user has yet to name. A first split may hold no
    // tensor.
    if (error.kind() != Failure::damaged && (error.kind() != Failure::unsupported || is_archive || is_split))
      return std::nullopt;
    std::string_view message = error.what();
    if (const std::string name = escape(file.string()) + ": "; message.starts_with(name)) {
      message.remove_prefix(name.size());
    }
    return Error(error.kind(), std::string(message));
  }
  return std::nullopt;
}

std::vector<std::string> ask_about_url(std::string_view verb, const std::string& url,
                                       const std::string& select) {
  return ask_fetcher(text_of("{} {}", verb, url),
                     [&](const std::filesystem::path& file, const std::function<void()>& on_progress) {
                       return fault_of(file, select, on_progress);
                     });
}

// A URL's files have no hashes to tell that they belong together, so if one is needed whole, all are
// downloaded.
std::vector<FileDelivery> fetch_from_url(const std::string& url, const std::string& select,
                                         std::span<const FileRequest> requests) {
  std::vector<FileDelivery> deliveries;
  if (std::ranges::count(requests, 0, &FileRequest::count) == 0) {
    Json files = Json::array();
    for (const FileRequest& request : requests) {
      files.push_back({{"path", request.file->name},
                       {"size", request.file->size},
                       {"offset", request.offset},
                       {"count", request.count}});
    }
    for (std::string& bytes : ask_fetcher("ranges " + json_text({{"url", url}, {"files", std::move(files)}})))
      deliveries.push_back({.bytes = std::move(bytes)});
    if (std::ranges::count(deliveries, "", &FileDelivery::bytes) == 0) return deliveries;
    deliveries.clear();
  }
  const std::filesystem::path first = ask_about_url("url", url, select).at(0);
  for (const FileRequest& request : requests)
    deliveries.push_back({.whole = first.parent_path() / request.file->name});
  return deliveries;
}

}  // namespace

bool is_url(std::string_view source) {
  const std::string start = lower_case(source.substr(0, 8));
  return start.starts_with("http://") || start.starts_with("https://");
}

Address address_of_url(const std::string& url, const std::string& select, bool headers_only) {
  if (std::ranges::any_of(url, [](unsigned char c) { return c < ' '; })) {
    fail(Failure::usage, "the URL holds a line break or another control character");
  }
  const std::vector<std::string> parts =
      ask_about_url(headers_only && is_utf8(url) ? "look" : "url", url, select);
  if (parts.size() == 1) return {.name = parts[0]};
  // The folder's URL and the first file's name; then each file's name, size and copy.
  std::vector<ListedFile> files;
  for (std::size_t i = 3; i + 2 < parts.size(); i += 3)
    files.push_back({.name = parts[i], .size = std::stoull(parts[i + 1]), .copy = parts[i + 2]});
  const auto fetch = [url, select](std::span<const FileRequest> requests) {
    return fetch_from_url(url, select, requests);
  };
  return {folder_of_remote(std::make_shared<RemoteFiles>(parts.at(1), std::move(files), fetch)), parts.at(2)};
}

}  // namespace weightport
