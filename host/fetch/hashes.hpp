// Hashes are in lower-case hexadecimal.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace weightport::fetch {

std::string sha256_of(const std::string& text);

// With 64 digits its SHA-256, and with 40 the SHA-1 that git gives it. `on_progress` is called for each
// piece.
std::string hash_of_file(const std::filesystem::path& path, std::size_t digits,
                         const std::function<void()>& on_progress);

}  // namespace weightport::fetch
