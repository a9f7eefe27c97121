// What the environment's variables ask for.
#pragma once

#include <chrono>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

#include "url.hpp"

namespace weightport::fetch {

std::string trimmed(std::string_view text);

// Empty where it is not set.
std::string setting(const char* variable);

// For how long a server may stay silent.
std::chrono::seconds patience();

// `path` starts with a slash, or is empty.
Url hub_url(const std::string& path);
bool is_on_hub(const Url& url);

// These two are found as huggingface_hub finds them. The token may be empty.
std::string hub_token();
std::filesystem::path library_cache();

// The variable that forbids asking this URL's server, or nothing.
std::string offline_variable(const Url& url);
// For what that variable has kept from being downloaded.
std::runtime_error no_copy(const std::string& variable);

}  // namespace weightport::fetch
