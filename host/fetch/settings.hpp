// What the environment's variables ask for.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "url.hpp"

namespace weightport::fetch {

std::string trimmed(std::string_view text);

// Empty where it is not set.
std::string setting(const char* variable);

// For how long a server may stay silent.
std::chrono::seconds patience();

bool is_on_hub(const Url& url);

// The variable that forbids asking this URL's server, or nothing.
std::string offline_variable(const Url& url);

}  // namespace weightport::fetch
