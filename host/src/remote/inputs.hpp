// Inputs that are on a server: URLs, and names on the model hub.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <weightport/monitor.hpp>

#include "formats/file_source.hpp"

namespace weightport {

// A name in a folder on a server; or with no folder, a path on this machine.
struct Address {
  FileSourcePtr folder;
  std::filesystem::path name;

  // It has no password, and names a hub's commit. So show this in place of what the user gave.
  std::filesystem::path path() const {
    if (!folder) return name;
    return name.empty() ? folder->path() : folder->path() / name;
  }
};

// Whether `source` starts with http:// or https://, in either case.
bool is_url(std::string_view source);

// A whole and current copy of the URL in the user's cache, under the URL's own file name. The shards of a
// shard index and the model's configuration lie beside it. A new file is opened, with `select`, before the
// cache takes it. With `headers_only`, weights may stay on the server until their values are read.
Address address_of_url(const std::string& url, const std::string& select, bool headers_only);

// Lists the repository, at one commit. Its files stay on the hub until they are read.
Address address_on_hub(std::string_view text);

// Fetches those of the files that are still on a server, several at once. Reading would fetch them too, but
// one by one, and on threads that cannot tell the monitor.
void download_files(std::span<const FilePtr> files, const Monitor& monitor);
void download_files(std::span<const InputFile* const> files, const Monitor& monitor);

}  // namespace weightport
