#include "settings.hpp"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cstdlib>
#include <stdexcept>

namespace weightport::fetch {
namespace {

// As huggingface_hub reads its own.
bool is_on(const char* variable) {
  const std::string value = boost::to_upper_copy(setting(variable));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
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

bool is_on_hub(const Url& url) {
  const std::string endpoint = setting("HF_ENDPOINT");
  try {
    return url.origin() == Url(endpoint.empty() ? "https://huggingface.co" : endpoint).origin();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string("HF_ENDPOINT: ") + error.what());
  }
}

std::string offline_variable(const Url& url) {
  if (is_on("WEIGHTPORT_OFFLINE")) return "WEIGHTPORT_OFFLINE";
  const char* hubs = setting("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return is_on(hubs) && is_on_hub(url) ? hubs : "";
}

}  // namespace weightport::fetch
