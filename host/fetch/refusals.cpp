#include "refusals.hpp"

#include "settings.hpp"

namespace weightport::fetch {
namespace {

// By the marks that huggingface_hub goes by. Empty where the hub says nothing of its own.
std::string hubs_reason(const Response& response) {
  const std::string code = response.header("x-error-code");
  const std::string words = response.header("x-error-message");
  const bool has_token = !hub_token().empty();
  const std::string log_in = "log in with 'hf auth login', or set HF_TOKEN";
  if (code == "RevisionNotFound") return "The revision is not found: there is no such branch, tag or commit";
  if (code == "EntryNotFound") return "The file is not found in the repository";
  if (code == "GatedRepo") {
    return "The repository is gated. Ask for access on its page, and " +
           (has_token ? "see that your token (HF_TOKEN, or the saved one) may read gated repositories"
                      : log_in);
  }
  if (words == "Access to this resource is disabled.") return "The repository has been disabled";
  if (words == "Invalid credentials in Authorization header")
    return "The token is invalid or has expired. With a new one, " + log_in;
  // The hub does not tell a stranger whether a private repository exists.
  if (code == "RepoNotFound" || response.status == 401) {
    return "The repository is not found. Check its name. If it is private, " +
           (has_token ? "your token (HF_TOKEN, or the saved one) has no access to it" : log_in);
  }
  if (response.status != 403) return "";
  return has_token ? "Your token (HF_TOKEN, or the saved one) has no access to it"
                   : "Access is denied. If it takes an account, " + log_in;
}

}  // namespace

Unavailable refusal_of(const Response& response) {
  std::string text = "the server answered with HTTP status " + std::to_string(response.status);
  const bool is_absent = response.status == 404 || response.status == 410;
  if (const std::string reason = is_on_hub(response.url) ? hubs_reason(response) : ""; !reason.empty()) {
    text += ". " + reason;
  } else if (is_absent) {
    text += " (not found). Check the address";
  } else if (response.status == 401 || response.status == 403) {
    text += " (access denied)";
  }
  return {text, is_absent};
}

}  // namespace weightport::fetch
