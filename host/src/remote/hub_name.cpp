#include "remote/hub_name.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <utility>

#include "base/error.hpp"

namespace weightport {
namespace {

// Up to the first of `stops`, which stays in `text`.
std::string take_until(std::string_view& text, std::string_view stops) {
  const std::size_t end = std::min(text.find_first_of(stops), text.size());
  return std::string(std::exchange(text, text.substr(end)).substr(0, end));
}

bool take_start(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

bool is_part_of_id(std::string_view text) {
  const auto is_word = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !text.empty() && text.size() <= 96 && is_word(text.front()) && is_word(text.back()) &&
         std::ranges::all_of(text, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         !contains_any(text, {"--", ".."});
}

std::string without_percent_escapes(std::string text) {
  for (std::size_t at = 0; (at = text.find('%', at)) != std::string::npos && at + 3 <= text.size(); ++at) {
    const char* const end = text.data() + at + 3;
    if (unsigned char byte = 0; std::from_chars(end - 2, end, byte, 16).ptr == end)
      text.replace(at, 3, 1, static_cast<char>(byte));
  }
  return text;
}

// The slashes of these two kinds need no escape.
std::string take_revision(std::string_view& text) {
  for (const std::string_view start : {"refs/pr/", "refs/convert/"}) {
    if (take_start(text, start)) return std::string(start) + take_until(text, "/");
  }
  return without_percent_escapes(take_until(text, "/"));
}

bool is_plain_path(const std::string& path) {
  return is_utf8(path) && path.find('\0') == std::string::npos &&
         !contains_any("/" + path + "/", {"//", "/./", "/../"});
}

}  // namespace

std::string HubName::top() const {
  return text_of("hf://{}{}{}", kind == "models" ? "" : kind + "/", id,
                 revision == "main" ? "" : "@" + revision);
}

bool is_hub_name(std::string_view text) {
  std::error_code absent;
  return text.starts_with("hf://") || (text.starts_with("hf:/") && !std::filesystem::exists("hf:", absent));
}

HubName parse_hub_name(std::string_view text) {
  std::string_view rest = text.substr(text.starts_with("hf://") ? 5 : 4);
  while (rest.ends_with('/')) rest.remove_suffix(1);
  HubName name;
  for (const std::string kind : {"models", "datasets", "spaces"}) {
    if (!take_start(rest, kind + "/")) continue;
    name.kind = kind;
    break;
  }
  const std::string owner = take_until(rest, "/");
  take_start(rest, "/");
  const std::string repository = take_until(rest, "/@");
  name.id = owner + "/" + repository;
  if (take_start(rest, "@")) name.revision = take_revision(rest);
  take_start(rest, "/");
  name.path = rest;
  if (!is_part_of_id(owner) || !is_part_of_id(repository) || !is_plain_path(name.revision) ||
      (!name.path.empty() && !is_plain_path(name.path))) {
    fail(Failure::usage,
         "{} is not of the form hf://OWNER/NAME[@REVISION][/PATH], as in hf://openai-community/gpt2",
         quote(without_credentials(std::string(text))));
  }
  return name;
}

}  // namespace weightport
