#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/bytes/cursor.hpp"

namespace weightport {

struct TarMember {
  enum class Kind : std::uint8_t { file, folder, symbolic_link, hard_link, other };

  Kind kind = Kind::other;
  std::string name;
  std::string target;  // of a link
  StoragePtr bytes;    // of a file
};

// Whether a file that begins so is a tar archive, of POSIX's, GNU's or the oldest kind.
bool is_tar(std::string_view head);

// Reads headers alone, and compares their checksums.
class TarReader {
 public:
  explicit TarReader(StoragePtr file) : cursor_(std::move(file)) {}

  // Nothing after the last.
  std::optional<TarMember> next();

 private:
  std::optional<std::string> next_header();
  StoragePtr take_contents(std::uint64_t size, std::string_view name);

  Cursor cursor_;
  std::uint64_t bytes_in_names_ = 0;
};

}  // namespace weightport
