#include <algorithm>

#include "base/error.hpp"
#include "base/json.hpp"
#include "conventions/model_folders.hpp"
#include "formats/file_names.hpp"
#include "formats/table.hpp"
#include "remote/helper.hpp"
#include "remote/hub_name.hpp"
#include "remote/inputs.hpp"
#include "remote/remote_store.hpp"

namespace weightport {
namespace {

// A repository may also hold samples, logs and data, in any number.
void mark_side_files(std::vector<ListedFile>& files, const std::string& folder) {
  constexpr std::size_t most = 100;
  constexpr std::uint64_t largest_of_no_known_use = 1'000'000;
  const std::string start = folder.empty() ? "" : folder + "/";
  std::size_t count = 0;
  for (ListedFile& file : files) {
    if (!file.name.starts_with(start)) continue;
    const std::filesystem::path path(file.name.substr(start.size()));
    const std::string name = path.filename();
    if (is_other_form_folder(path.begin()->native()) || is_weights_file(name) || is_training_state(name))
      continue;
    file.is_side_file = is_companion_name(name) || (file.size <= largest_of_no_known_use && ++count <= most);
  }
}

std::vector<FileDelivery> fetch_from_hub(const HubName& pinned, std::span<const FileRequest> requests) {
  Json files = Json::array();
  for (const auto& [file, offset, count, is_optional] : requests) {
    files.push_back({{"path", file->name},
                     {"size", file->size},
                     {"hash", file->hash},
                     {"offset", offset},
                     {"count", count},
                     {"optional", is_optional}});
  }
  std::vector<std::string> parts = ask_fetcher("get " + json_text({{"label", pinned.top()},
                                                                   {"kind", pinned.kind},
                                                                   {"id", pinned.id},
                                                                   {"commit", pinned.revision},
                                                                   {"files", std::move(files)}}));
  std::vector<FileDelivery> deliveries;
  for (std::size_t i = 0; i + 1 < parts.size(); i += 2)
    deliveries.push_back({parts[i], std::move(parts[i + 1])});
  return deliveries;
}

// A path may go on inside an archive.
void require_in_repository(const FileSourcePtr& top, const HubName& name) {
  FileSourcePtr folder = top;
  for (const std::string part : std::filesystem::path(name.path)) {
    if (!folder->has(part)) {
      std::vector<std::string> there = folder->files();
      std::ranges::stable_partition(there, is_weights_file);
      for (const std::string& inner : folder->folders()) there.push_back(inner + "/");
      fail(Failure::io, "{}: {} is not found. The folder has {}", escape(folder->path().string()),
           quote(part), there.empty() ? "nothing" : quote_some(there, 12));
    }
    if (!folder->has_folder(part)) return;
    folder = folder->subfolder(part);
  }
}

}  // namespace

Address address_on_hub(std::string_view text) {
  HubName name = parse_hub_name(text);
  const Json request{
      {"label", name.top()}, {"kind", name.kind}, {"id", name.id}, {"revision", name.revision}};
  const Json listing =
      parse_json(ask_fetcher("list " + json_text(request)).at(0), "the listing", Failure::helper);
  name.revision = listing.at("commit");
  std::vector<ListedFile> files;
  for (const Json& file : listing.at("files"))
    files.push_back({.name = file.at("path"), .size = file.at("size"), .hash = file.at("hash")});
  mark_side_files(files, name.path);

  const auto fetch = [name](std::span<const FileRequest> requests) { return fetch_from_hub(name, requests); };
  const FileSourcePtr top =
      folder_of_remote(std::make_shared<RemoteFiles>(name.top(), std::move(files), fetch));
  require_in_repository(top, name);
  return {top, name.path};
}

}  // namespace weightport
