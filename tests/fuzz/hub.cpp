// The input is a name on the hub and the hub's replies, a line each: the commit, a Link header, and the pages
// of the listing. What is accepted is then walked as a folder.
#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "fetch/hub_replies.hpp"
#include "fuzz/target.hpp"
#include "remote/hub_name.hpp"
#include "remote/remote_store.hpp"

namespace weightport::fuzz {
namespace {

void check_as_folder(const HubName& name, const fetch::HubFiles& files) {
  std::vector<ListedFile> listing;
  for (const auto& [path, file] : files) {
    require(stays_inside(path), "a listed file stays inside the repository");
    listing.push_back({.name = path, .size = file.size, .hash = file.hash});
  }
  const FileSourcePtr folder =
      folder_of_remote(std::make_shared<RemoteFiles>(name.top(), std::move(listing), FetchFiles()));
  for (const std::string& path : folder->files_below()) {
    require(files.contains(path), "the folder has only what was listed");
    require(folder->open(path)->size() == files.at(path).size, "a file has its listed size");
  }
}

void check_hub_replies(const std::string& input) {
  std::istringstream lines(input);
  const auto next_line = [&] {
    std::string line;
    std::getline(lines, line);
    return line;
  };
  HubName name = parse_hub_name("hf://" + next_line());
  require(name.path.empty() || stays_inside(name.path), "a name's path stays inside the repository");
  fetch::HubFiles files;
  try {
    name.revision = fetch::commit_in(next_line());
    fetch::next_page_in(next_line());
    for (std::string page; std::getline(lines, page);) fetch::add_files_in(page, files);
  } catch (const std::runtime_error& refusal) {
    fail(Failure::io, "{}", escape(refusal.what()));
  }
  check_as_folder(name, files);
}

}  // namespace

Target hub_target() {
  const std::string short_hash(40, 'a');
  const std::string replies = text_of(
      R"({{"sha":"{0}"}}
<https://hub/1>; rel="prev", <https://hub/3>; rel="next"
[{{"type":"directory","path":"vae"}},{{"type":"file","path":"vae/config.json","size":2,"oid":"{0}"}}]
[{{"type":"file","path":"model.bin","size":9,"oid":"{0}","lfs":{{"oid":"{1}","size":9}}}}])",
      short_hash, std::string(64, 'b'));
  return {"hub",
          check_hub_replies,
          {"me/model\n" + replies, "spaces/me/m@refs/pr/1/vae\n" + replies, "me/m@a%2Fb\n" + replies}};
}

}  // namespace weightport::fuzz
