#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace weightport {

std::string_view host_version();

// The folder beside the host library that holds plugins/ and the helper programs.
std::filesystem::path installation_folder();

// The entries of a list such as PATH. An empty entry never stands for the working directory.
std::vector<std::filesystem::path> folders_in_variable(const char* variable);

// A helper program from the installation or, failing that, from PATH.
std::optional<std::filesystem::path> find_helper(std::string_view name);

// weightport's folder under an XDG variable such as XDG_DATA_HOME, or else under `fallback` in the home
// folder. Nothing where neither is set.
std::optional<std::filesystem::path> user_folder(const char* variable, std::string_view fallback);

}  // namespace weightport
