#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <weightport/monitor.hpp>

namespace weightport {

// Whether `source` starts with http:// or https://, in either case.
bool is_url(std::string_view source);

// A whole and current copy of the URL in the user's cache, under the URL's own file name. The shards of a
// shard index and the model's configuration lie beside it. A new file is opened, with `select`, before the
// cache takes it. A URL may hold credentials, so show this path in its place.
std::filesystem::path download(const std::string& url, const std::string& select, const Monitor& monitor);

}  // namespace weightport
