#include "formats/zip/layout.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/crc.hpp"
#include "formats/bytes/framing.hpp"
#include "formats/zip/signatures.hpp"

namespace weightport {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::uint64_t most_plain_entries = 0xffff;
constexpr std::uint16_t plain_version = 20;
constexpr std::uint16_t zip64_version = 45;

struct Placed {
  std::string_view name;
  std::uint64_t header_offset = 0;
  std::uint64_t size = 0;
};

bool is_wide(std::uint64_t value) { return value >= zip::in_zip64_field; }

void put_narrow(std::string& out, std::uint64_t value) {
  put_little_endian(out, std::min(value, zip::in_zip64_field), 4);
}

std::string zip64_field(std::initializer_list<std::uint64_t> values) {
  std::string field;
  const std::size_t count = std::ranges::count_if(values, is_wide);
  if (count == 0) return field;
  put_little_endian(field, zip::zip64_field, 2);
  put_little_endian(field, 8 * count, 2);
  for (const std::uint64_t value : values) {
    if (is_wide(value)) put_little_endian(field, value, 8);
  }
  return field;
}

// The fields that a local header and a directory entry share.
void put_description(std::string& out, const Placed& record, std::uint32_t crc, std::size_t extra_size) {
  constexpr std::uint16_t utf8_name = 0x800;
  constexpr std::uint16_t first_of_january_1980 = 0x21;
  put_little_endian(out,
                    is_wide(record.size) || is_wide(record.header_offset) ? zip64_version : plain_version, 2);
  put_little_endian(out, utf8_name, 2);
  put_little_endian(out, zip::stored, 2);
  put_little_endian(out, 0, 2);
  put_little_endian(out, first_of_january_1980, 2);
  put_little_endian(out, crc, 4);
  put_narrow(out, record.size);
  put_narrow(out, record.size);
  put_little_endian(out, record.name.size(), 2);
  put_little_endian(out, extra_size, 2);
}

std::string local_extra(const Placed& record) {
  std::string extra = zip64_field({record.size, record.size});
  const std::size_t padding = padding_after(
      record.header_offset + zip::local_header_size + record.name.size() + extra.size() + 4, alignment);
  extra += "FB";  // the field that PyTorch pads with
  put_little_endian(extra, padding, 2);
  return extra.append(padding, '\0');
}

std::string directory_extra(const Placed& record) {
  return zip64_field({record.size, record.size, record.header_offset});
}

std::string local_header(const Placed& record, std::uint32_t crc) {
  const std::string extra = local_extra(record);
  std::string out(zip::local_header);
  put_description(out, record, crc, extra.size());
  return out.append(record.name).append(extra);
}

void put_directory_entry(std::string& out, const Placed& record, std::uint32_t crc) {
  const std::string extra = directory_extra(record);
  out += zip::directory_entry;
  put_little_endian(out, zip64_version, 2);
  put_description(out, record, crc, extra.size());
  out.append(10, '\0');  // comment size, disk and attributes
  put_narrow(out, record.header_offset);
  out.append(record.name).append(extra);
}

std::string end_records(std::uint64_t count, std::uint64_t offset, std::uint64_t size) {
  std::string out;
  if (count >= most_plain_entries || is_wide(offset + size)) {
    out += zip::zip64_end_record;
    put_little_endian(out, zip::zip64_end_record_size - 12, 8);
    put_little_endian(out, zip64_version, 2);
    put_little_endian(out, zip64_version, 2);
    for (const std::uint64_t value : {std::uint64_t{0} /* disks */, count, count, size, offset}) {
      put_little_endian(out, value, 8);
    }
    out += zip::zip64_locator;
    put_little_endian(out, 0, 4);
    put_little_endian(out, offset + size, 8);
    put_little_endian(out, 1, 4);
  }
  out += zip::end_record;
  put_little_endian(out, 0, 4);  // disks
  put_little_endian(out, std::min(count, most_plain_entries), 2);
  put_little_endian(out, std::min(count, most_plain_entries), 2);
  put_narrow(out, size);
  put_narrow(out, offset);
  put_little_endian(out, 0, 2);  // comment size
  return out;
}

struct Framing {
  std::vector<ZipRecord> records;
  std::vector<Extent> places;  // where each one's header is, and the size of its contents
  std::uint64_t directory_offset = 0;
  std::string end;

  void operator()(const WriteAt& write, std::span<const std::uint32_t> crcs) const {
    constexpr std::size_t batch = std::size_t{1} << 20;
    std::uint64_t offset = directory_offset;
    std::string directory;
    for (std::size_t i = 0; i < records.size(); ++i) {
      const auto& [name, lead, tensor] = records[i];
      const Placed record{name, places[i].offset, places[i].size};
      std::uint32_t crc = crc_of(bytes_of(lead));
      if (tensor)
        crc = lead.empty() ? crcs[*tensor] : crc_joined(crc, crcs[*tensor], record.size - lead.size());
      const std::string header = local_header(record, crc);
      if (lead.size() < batch) {
        write(record.header_offset, bytes_of(header + lead));
      } else {
        write(record.header_offset, bytes_of(header));
        write(record.header_offset + header.size(), bytes_of(lead));
      }
      put_directory_entry(directory, record, crc);
      if (directory.size() >= batch) {
        write(offset, bytes_of(directory));
        offset += directory.size();
        directory.clear();
      }
    }
    write(offset, bytes_of(directory + end));
  }
};

}  // namespace

FileLayout lay_out_zip(std::vector<ZipRecord> records, std::span<const TensorSpec> tensors) {
  FileLayout layout{.needs_crcs = true};
  layout.offsets.resize(tensors.size());
  Framing framing{.records = std::move(records)};
  framing.places.reserve(framing.records.size());
  std::uint64_t offset = 0;
  std::uint64_t directory_size = 0;
  for (const auto& [name, lead, tensor] : framing.records) {
    const std::uint64_t data_size = tensor ? byte_size(tensors[*tensor]) : 0;
    const Placed record{name, offset, lead.size() + data_size};
    framing.places.push_back({record.header_offset, record.size});
    offset += zip::local_header_size + name.size() + local_extra(record).size() + lead.size();
    if (tensor) layout.offsets[*tensor] = offset;
    offset = checked_add(offset, data_size);
    directory_size += zip::directory_entry_size + record.name.size() + directory_extra(record).size();
  }
  framing.directory_offset = offset;
  framing.end = end_records(framing.records.size(), offset, directory_size);
  layout.size = offset + directory_size + framing.end.size();
  layout.write_framing = std::move(framing);
  return layout;
}

}  // namespace weightport
