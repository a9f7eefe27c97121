#include "settings.hpp"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cstdlib>
#include <fstream>
#include <regex>

namespace weightport::fetch {
namespace {

// As huggingface_hub reads its own.
bool is_on(const char* variable) {
  const std::string value = boost::to_upper_copy(setting(variable));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

std::string first_setting(std::initializer_list<const char*> variables, const std::string& otherwise) {
  for (const char* variable : variables) {
    if (std::string value = setting(variable); !value.empty()) return value;
  }
  return otherwise;
}

// As Python's expanduser and expandvars: a Dockerfile or a .env file leaves ~ and $HOME as they are.
std::filesystem::path expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, "${HOME}");
  static const std::regex variable(R"(\$(\w+)|\$\{(\w+)\})");
  std::string done;
  for (std::smatch found; std::regex_search(path, found, variable); path = found.suffix().str()) {
    const char* value = std::getenv((found.str(1) + found.str(2)).c_str());
    done += found.prefix().str() + (value == nullptr ? found.str() : value);
  }
  return done + path;
}

std::string library_home() {
  return first_setting({"HF_HOME"}, first_setting({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
}

}  // namespace

std::string trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(blank) + 1));
}

std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : trimmed(value);
}

std::chrono::seconds patience() {
  const long seconds = std::strtol(setting("WEIGHTPORT_FETCH_TIMEOUT").c_str(), nullptr, 10);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, 86400L) : 30);
}

Url hub_url(const std::string& path) {
  std::string endpoint = first_setting({"HF_ENDPOINT"}, "https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  try {
    return Url(endpoint + path);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string("HF_ENDPOINT: ") + error.what());
  }
}

bool is_on_hub(const Url& url) { return url.origin() == hub_url("").origin(); }

std::string hub_token() {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  std::string token = first_setting({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}, "");
  if (token.empty())
    std::getline(std::ifstream(expanded(first_setting({"HF_TOKEN_PATH"}, library_home() + "/token"))), token,
                 '\0');
  std::erase_if(token, [](char c) { return c == '\r' || c == '\n'; });
  return trimmed(token);
}

std::filesystem::path library_cache() {
  return expanded(first_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, library_home() + "/hub"));
}

std::runtime_error no_copy(const std::string& variable) {
  return std::runtime_error("there is no copy in the cache, and " + variable + " forbids downloading one");
}

std::string offline_variable(const Url& url) {
  if (is_on("WEIGHTPORT_OFFLINE")) return "WEIGHTPORT_OFFLINE";
  const char* hubs = setting("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return is_on(hubs) && is_on_hub(url) ? hubs : "";
}

}  // namespace weightport::fetch
