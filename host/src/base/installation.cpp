#include "base/installation.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

namespace weightport {
namespace {

std::string value_of(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

std::filesystem::path folder_of_this_library() {
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(&host_version), &info);
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(info.dli_fname, ignored), ignored)
      .parent_path();
}

// Found on loading: the library may have been named relative to a working directory that changes later.
const std::filesystem::path library_folder = folder_of_this_library();

}  // namespace

std::string_view host_version() { return WEIGHTPORT_VERSION; }

std::filesystem::path installation_folder() { return library_folder / "weightport"; }

std::vector<std::filesystem::path> folders_in_variable(const char* variable) {
  std::vector<std::filesystem::path> folders;
  std::istringstream list(value_of(variable));
  for (std::string entry; std::getline(list, entry, ':');) {
    if (!entry.empty()) folders.emplace_back(entry);
  }
  return folders;
}

std::optional<std::filesystem::path> find_helper(std::string_view name) {
  std::vector<std::filesystem::path> folders = folders_in_variable("PATH");
  folders.insert(folders.begin(), installation_folder());
  for (const auto& folder : folders) {
    if (folder.is_absolute() && access((folder / name).c_str(), X_OK) == 0) return folder / name;
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> user_folder(const char* variable, std::string_view fallback) {
  if (const std::filesystem::path base = value_of(variable); base.is_absolute()) return base / "weightport";
  if (const std::filesystem::path home = value_of("HOME"); home.is_absolute()) {
    return home / fallback / "weightport";
  }
  return std::nullopt;
}

}  // namespace weightport
