#include "formats/zip/archive.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "formats/bytes/cursor.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"
#include "formats/zip/record.hpp"
#include "formats/zip/signatures.hpp"

namespace weightport {
namespace {

[[noreturn]] void fail_directory(std::string_view reason) {
  fail(Failure::damaged, "the zip directory is damaged: {}. Download or copy the file again", reason);
}

std::uint64_t find_end_record(const Storage& file) {
  // Few archives have a comment, and a sharded checkpoint holds one archive for each piece.
  if (const std::uint64_t last = file.size() - zip::end_record_size; file.size() >= zip::end_record_size) {
    const std::string record = read_bytes(file, last, zip::end_record_size);
    if (record.starts_with(zip::end_record) && record.ends_with(std::string(2, '\0'))) return last;
  }
  constexpr std::size_t longest_comment = 0xffff;
  const std::size_t count = std::min<std::uint64_t>(file.size(), zip::end_record_size + longest_comment);
  const std::uint64_t start = file.size() - count;
  const std::string tail = read_bytes(file, start, count);
  // A comment may hold the signature too, but then what follows it is unlikely to fit the file.
  for (std::size_t at = count; at > 0 && (at = tail.rfind(zip::end_record, at - 1)) != std::string::npos;) {
    if (count - at < zip::end_record_size) continue;
    std::uint16_t comment_size = 0;
    std::memcpy(&comment_size, &tail[at + zip::end_record_size - 2], 2);
    if (comment_size <= count - at - zip::end_record_size) return start + at;
  }
  fail_truncated("it begins as a zip archive, but the directory at the end of one is missing");
}

struct Directory {
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
};

Directory find_directory(const StoragePtr& file) {
  const std::uint64_t end = find_end_record(*file);
  if (end >= zip::zip64_locator_size) {
    if (Cursor locator(file, end - zip::zip64_locator_size); locator.take(4) == zip::zip64_locator) {
      locator.skip(4);
      const std::uint64_t offset = locator.little_endian(8);
      if (!lies_within(offset, zip::zip64_end_record_size, end)) fail_directory("it lies outside the file");
      Cursor record(file, offset);
      if (record.take(4) != zip::zip64_end_record) fail_directory("the zip64 end record is missing");
      record.skip(28);
      return {record.little_endian(8), record.little_endian(8), record.little_endian(8)};
    }
  }
  Cursor record(file, end + 10);
  return {record.little_endian(2), record.little_endian(4), record.little_endian(4)};
}

void read_extra_fields(Cursor& cursor, std::uint64_t size, ZipEntry& entry) {
  const std::uint64_t end = cursor.position() + size;
  while (end - cursor.position() >= 4) {
    const std::uint64_t id = cursor.little_endian(2);
    const std::uint64_t field_size = cursor.little_endian(2);
    const std::uint64_t field_end = std::min(end, cursor.position() + field_size);
    for (std::uint64_t* value : {&entry.size, &entry.packed_size, &entry.header_offset}) {
      if (id == zip::zip64_field && *value == zip::in_zip64_field && field_end - cursor.position() >= 8) {
        *value = cursor.little_endian(8);
      }
    }
    cursor.skip(field_end - cursor.position());
  }
  cursor.skip(end - cursor.position());
}

ZipEntry read_entry(Cursor& cursor) {
  if (cursor.take(4) != zip::directory_entry) fail_directory("an entry has the wrong signature");
  ZipEntry entry;
  const bool is_from_unix = cursor.little_endian(2) >> 8 == 3;
  cursor.skip(2);  // the version needed
  entry.encrypted = (cursor.little_endian(2) & 1) != 0;
  entry.method = static_cast<std::uint16_t>(cursor.little_endian(2));
  cursor.skip(4);  // time and date
  entry.crc = static_cast<std::uint32_t>(cursor.little_endian(4));
  entry.packed_size = cursor.little_endian(4);
  entry.size = cursor.little_endian(4);
  const std::uint64_t name_size = cursor.little_endian(2);
  const std::uint64_t extra_size = cursor.little_endian(2);
  const std::uint64_t comment_size = cursor.little_endian(2);
  cursor.skip(6);  // the disk, and attributes other than Unix's
  const std::uint64_t mode = cursor.little_endian(2);
  entry.is_link = is_from_unix && S_ISLNK(mode);
  entry.header_offset = cursor.little_endian(4);
  entry.name = cursor.take(name_size);
  read_extra_fields(cursor, extra_size, entry);
  cursor.skip(comment_size);
  return entry;
}

std::vector<ZipEntry> read_entries(const StoragePtr& file) {
  const Directory directory = find_directory(file);
  if (!lies_within(directory.offset, directory.size, file->size()))
    fail_directory("it lies outside the file");

  std::vector<ZipEntry> entries;
  std::uint64_t packed = 0;
  std::uint64_t unpacked = 0;
  std::size_t name_bytes = 0;
  Cursor cursor(file, directory.offset);
  while (cursor.position() < directory.offset + directory.size) {
    const ZipEntry& entry = entries.emplace_back(read_entry(cursor));
    if (!lies_within(entry.header_offset, entry.packed_size, file->size())) {
      fail_directory(text_of("the record {} lies outside the file", quote(entry.name)));
    }
    // Records that share their bytes could have a small file inflated or summed without end.
    packed += entry.packed_size;
    if (packed > file->size()) fail_directory("its records overlap");
    unpacked = checked_add(unpacked, entry.size);
    name_bytes += entry.name.size();
    if (entries.size() > most_zip_records) {
      fail(Failure::limit, "the zip directory passes the limit of {} records", most_zip_records);
    }
    if (name_bytes > most_bytes_in_names) {
      fail(Failure::limit, "the zip directory passes the limit of {} of names",
           size_text(most_bytes_in_names));
    }
  }
  // Archivers without zip64 let a count of 16 bits wrap.
  if (entries.size() != directory.count && (entries.size() & 0xffff) != directory.count) {
    fail_directory(text_of("it has {} entries, not {}", entries.size(), directory.count));
  }
  check_expansion("zip records, once unpacked,", unpacked, file->size());
  return entries;
}

}  // namespace

ZipArchive::ZipArchive(const Input& input)
    : input_(std::make_shared<Input>(input)),
      entries_(read_entries(input.bytes)),
      by_name_(entries_),
      opened_(entries_.size()) {
  if (const ZipEntry* twice = by_name_.repeated()) {
    fail(Failure::damaged, "two zip records are named {}", quote(twice->name));
  }
}

const StoragePtr& ZipArchive::open(const ZipEntry& entry) {
  StoragePtr& storage = opened_.at(&entry - entries_.data());
  if (!storage) storage = open_zip_record(input_, entry);
  return storage;
}

}  // namespace weightport
