#include "hub_replies.hpp"

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace weightport::fetch {
namespace {

constexpr std::size_t most_listed_files = 200'000;
constexpr std::size_t longest_listed_path = 1024;

bool is_hexadecimal(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Empty where it is absent, or no text.
std::string text_at(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

[[noreturn]] void refuse_listed(const std::string& path, const std::string& why) {
  std::string shown = path.substr(0, 300);
  std::erase(shown, '\0');
  throw std::runtime_error("the hub lists the file '" + shown + "', " + why);
}

bool is_path_inside(const std::string& path) {
  const std::string enclosed = "/" + path + "/";
  for (const std::string_view part : {"//", "/./", "/../"}) {
    if (enclosed.find(part) != std::string::npos) return false;
  }
  return path.find('\0') == std::string::npos && path.size() <= longest_listed_path;
}

bool is_also_folder(const std::string& path, const HubFiles& files) {
  for (std::size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (files.contains(path.substr(0, slash))) return true;
  }
  const auto below = files.lower_bound(path + "/");
  return below != files.end() && below->first.starts_with(path + "/");
}

HubFile file_in(const nlohmann::json& entry, const std::string& path) {
  const auto large = entry.find("lfs");
  const bool is_large = large != entry.end() && !large->is_null();
  std::string hash = text_at(is_large ? *large : entry, "oid");
  if (hash.starts_with('*')) {
    refuse_listed(
        path,
        "but hides its hash, so the repository is gated. Ask for access on its page, and log in with "
        "'hf auth login', or set HF_TOKEN");
  }
  const auto size = entry.find("size");
  if (!is_hexadecimal(hash, is_large ? 64 : 40) || size == entry.end() || !size->is_number_unsigned() ||
      size->get<std::uint64_t>() > std::uint64_t{1} << 50) {
    refuse_listed(path, "with no sound hash or size");
  }
  return {size->get<std::uint64_t>(), std::move(hash)};
}

}  // namespace

bool is_commit(std::string_view text) { return is_hexadecimal(text, 40); }

std::string commit_in(const std::string& reply) {
  std::string commit = text_at(nlohmann::json::parse(reply, nullptr, /*allow_exceptions=*/false), "sha");
  if (!is_commit(commit)) throw std::runtime_error("the reply names no commit. Is HF_ENDPOINT a model hub?");
  return commit;
}

void add_files_in(const std::string& page, HubFiles& files) {
  const auto entries = nlohmann::json::parse(page, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_array()) throw std::runtime_error("the reply lists no files. Is HF_ENDPOINT a model hub?");
  for (const nlohmann::json& entry : entries) {
    if (text_at(entry, "type") == "directory") continue;
    const std::string path = text_at(entry, "path");
    if (!is_path_inside(path)) refuse_listed(path, "which is no path inside a repository");
    const HubFile file = file_in(entry, path);
    if (is_also_folder(path, files) || files.try_emplace(path, file).first->second != file)
      refuse_listed(path, "and something else under the same name");
    if (files.size() > most_listed_files)
      throw std::runtime_error("it passes the limit of " + std::to_string(most_listed_files) + " files");
  }
}

// As in <https://hub/page2>; rel="next", <https://hub/page1>; rel="prev".
std::string next_page_in(std::string_view links) {
  for (std::size_t start = links.find('<'); start != std::string_view::npos;) {
    const std::size_t end = links.find('>', start);
    if (end == std::string_view::npos) throw std::runtime_error("the link to the next page is malformed");
    const std::size_t next = links.find('<', end);
    std::string parameters(links.substr(end + 1, next - end - 1));
    std::erase_if(parameters, [](char c) { return c == ' ' || c == '"' || c == '\''; });
    if (parameters.find(";rel=next") != std::string::npos)
      return std::string(links.substr(start + 1, end - start - 1));
    start = next;
  }
  return "";
}

}  // namespace weightport::fetch
