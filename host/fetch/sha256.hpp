#pragma once

#include <functional>
#include <istream>
#include <string>

namespace weightport::fetch {

// In lower-case hexadecimal. `on_progress` is called for each piece.
std::string sha256_of(std::istream& bytes, const std::function<void()>& on_progress);
std::string sha256_of(const std::string& text);

}  // namespace weightport::fetch
