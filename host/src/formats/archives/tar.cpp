#include "formats/archives/tar.hpp"

#include <algorithm>
#include <charconv>

#include "formats/bytes/framing.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

constexpr std::size_t tar_block = 512;

struct TarField {
  std::size_t offset;
  std::size_t size;

  std::string_view in(std::string_view header) const { return header.substr(offset, size); }
};

constexpr TarField name_field{0, 100};
constexpr TarField size_field{124, 12};
constexpr TarField checksum_field{148, 8};
constexpr TarField type_field{156, 1};
constexpr TarField target_field{157, 100};
constexpr TarField magic_field{257, 8};
constexpr TarField prefix_field{345, 155};
constexpr std::string_view posix_magic("ustar\00000", 8);
constexpr std::string_view gnu_magic("ustar  \0", 8);

[[noreturn]] void fail_tar(std::string_view reason) {
  fail(Failure::damaged, "the tar archive is damaged: {}. Download or copy it again", reason);
}

std::string until_nul(std::string_view text) { return std::string(text.substr(0, text.find('\0'))); }

bool is_blank(std::string_view bytes) { return bytes.find_first_not_of('\0') == std::string_view::npos; }

std::optional<std::uint64_t> number_in(std::string_view text, int base) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  text = text.substr(0, text.find_first_of(std::string_view(" \0", 2)));
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) return std::nullopt;
  return number;
}

// Old programs summed the bytes as signed.
bool has_right_checksum(std::string_view header) {
  std::int64_t sum = 0;
  std::int64_t signed_sum = 0;
  for (std::size_t i = 0; i < tar_block; ++i) {
    const char byte = i - checksum_field.offset < checksum_field.size ? ' ' : header[i];
    sum += static_cast<unsigned char>(byte);
    signed_sum += sign_extended(static_cast<unsigned char>(byte), 1);
  }
  const auto saved = static_cast<std::int64_t>(number_in(checksum_field.in(header), 8).value_or(0));
  return saved != 0 && (saved == sum || saved == signed_sum);
}

// In octal or, from 8 GiB, in base 256.
std::uint64_t size_in(std::string_view header) {
  const std::string_view field = size_field.in(header);
  if (field.front() != '\x80') {
    if (const auto size = number_in(field, 8)) return *size;
    fail_tar("a member has no size");
  }
  std::uint64_t size = 0;
  for (const char digit : field.substr(1)) {
    size = checked_add(checked_multiply(size, 256), static_cast<unsigned char>(digit));
  }
  return size;
}

std::string name_in(std::string_view header) {
  const std::string prefix = magic_field.in(header) == posix_magic ? until_nul(prefix_field.in(header)) : "";
  return (prefix.empty() ? "" : prefix + '/') + until_nul(name_field.in(header));
}

// What the records before a member say in place of its header.
struct TarOverrides {
  std::optional<std::string> name;
  std::optional<std::string> target;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;

  // Each is "LENGTH KEY=VALUE\n", and its length counts all of that.
  void read_pax(std::string_view records) {
    while (!is_blank(records.substr(0, 1))) {
      const std::size_t space = records.find(' ');
      const std::uint64_t length = number_in(records.substr(0, space), 10).value_or(0);
      const std::size_t equals = records.substr(0, length).find('=', space);
      if (length > records.size() || equals == std::string_view::npos || records[length - 1] != '\n')
        fail_tar("a PAX record cannot be read");
      set(records.substr(space + 1, equals - space - 1), records.substr(equals + 1, length - equals - 2));
      records.remove_prefix(length);
    }
  }

  void set(std::string_view key, std::string_view value) {
    if (key == "path" || key == "GNU.sparse.name") name = until_nul(value);
    if (key == "linkpath") target = until_nul(value);
    if (key.starts_with("GNU.sparse.")) is_sparse = true;
    if (key == "size") {
      size = number_in(value, 10);
      if (!size) fail_tar("a member has no size");
    }
  }
};

TarMember::Kind kind_of(char type, std::string_view name) {
  using enum TarMember::Kind;
  switch (type) {
    case '\0':
    case '0':
    case '7': return name.ends_with('/') ? folder : file;
    case '1': return hard_link;
    case '2': return symbolic_link;
    case '5':
    case 'D': return folder;
    default: return other;
  }
}

}  // namespace

bool is_tar(std::string_view head) {
  if (head.size() < magic_field.offset + magic_field.size) return false;
  const std::string_view magic = magic_field.in(head);
  return magic == posix_magic || magic == gnu_magic || (head.size() >= tar_block && has_right_checksum(head));
}

// An archive that was cut between two members must not pass for a whole one.
std::optional<std::string> TarReader::next_header() {
  if (cursor_.remaining() < tar_block)
    fail_truncated("it begins as a tar archive, but the end of one is missing");
  const std::uint64_t position = cursor_.position();
  std::string header(cursor_.take(tar_block));
  if (has_right_checksum(header)) return header;
  if (is_blank(header) && is_blank(cursor_.take(std::min<std::uint64_t>(tar_block, cursor_.remaining()))))
    return std::nullopt;
  fail_tar(text_of("the header at byte {} has the wrong checksum", position));
}

StoragePtr TarReader::take_contents(std::uint64_t size, std::string_view name) {
  if (size > cursor_.remaining()) {
    fail_truncated(text_of("its member {} has {} of {} bytes", quote(name), cursor_.remaining(), size));
  }
  StoragePtr contents = range_of(cursor_.storage(), cursor_.position(), size);
  cursor_.skip(std::min(size + padding_after(size, tar_block), cursor_.remaining()));
  return contents;
}

std::optional<TarMember> TarReader::next() {
  TarOverrides given;
  while (const std::optional<std::string> header = next_header()) {
    const char type = type_field.in(*header).front();
    if (std::string_view("xXgLK").find(type) != std::string_view::npos) {
      const StoragePtr record = take_contents(size_in(*header), name_in(*header));
      bytes_in_names_ += record->size();
      if (record->size() > largest_tar_record || bytes_in_names_ > most_bytes_in_names) {
        fail(Failure::limit, "its names and attributes pass the limit of {} for a member, or {} in all",
             size_text(largest_tar_record), size_text(most_bytes_in_names));
      }
      const std::string text = read_bytes(*record, 0, record->size());
      if (type == 'L' || type == 'K') given.set(type == 'L' ? "path" : "linkpath", text);
      if (type == 'x' || type == 'X') given.read_pax(text);
      continue;
    }
    TarMember member{.name = given.name.value_or(name_in(*header)),
                     .target = given.target.value_or(until_nul(target_field.in(*header)))};
    if (given.is_sparse || type == 'S' || type == 'M') {
      fail(Failure::unsupported, "its member {} is {}, which is not read. Unpack the archive first",
           quote(member.name), type == 'M' ? "continued from another volume" : "a sparse file");
    }
    member.kind = kind_of(type, member.name);
    // Links, devices and folders have no contents, whatever size they state.
    if (type >= '1' && type <= '6') return member;
    StoragePtr contents = take_contents(given.size ? *given.size : size_in(*header), member.name);
    if (member.kind == TarMember::Kind::file) member.bytes = std::move(contents);
    return member;
  }
  return std::nullopt;
}

}  // namespace weightport
