#include "formats/zip/record.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/checked.hpp"
#include "base/crc.hpp"
#include "formats/bytes/compression.hpp"
#include "formats/faults.hpp"
#include "formats/zip/passing_crc.hpp"
#include "formats/zip/signatures.hpp"

namespace weightport {
namespace {

[[noreturn]] void fail_record(std::string_view name, std::string_view fault) {
  fail(Failure::damaged, "the record {} {}: the file is damaged. Download or copy it again", quote(name),
       fault);
}

void compare_crcs(std::string_view name, std::uint32_t saved, std::uint32_t found) {
  if (saved != 0 && saved != found) {
    fail_record(name, text_of("has the wrong checksum (CRC {:08x}, saved as {:08x})", found, saved));
  }
}

// A record's bytes as they lie in the file.
class StoredRecord final : public Storage {
 public:
  StoredRecord(std::shared_ptr<const Input> archive, const ZipEntry& entry, std::uint32_t crc)
      : archive_(std::move(archive)),
        name_(entry.name),
        header_offset_(entry.header_offset),
        size_(entry.packed_size),
        crc_(crc),
        trusted_(crc == 0) {}

  std::uint64_t size() const override { return size_; }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    archive_->bytes->read_at(data_offset() + offset, out);
    if (!trusted_) passed_.add(offset, out, size_);
  }

  void check(const std::function<void()>& on_progress) const override {
    if (crc_ == 0)
      archive_->bytes->check(on_progress);  // it may lie in another archive, which has a checksum
    if (trusted_) return;
    const std::uint32_t found = passed_.complete(size_, [&](std::uint64_t offset, std::span<std::byte> out) {
      archive_->bytes->read_at(data_offset() + offset, out);
      if (on_progress) on_progress();
    });
    in_file(archive_->name, [&] { compare_crcs(name_, crc_, found); });
    trusted_ = true;
  }

 private:
  // Only the local header tells how much padding comes before the data.
  std::uint64_t data_offset() const {
    if (data_offset_ == 0) data_offset_ = in_file(archive_->name, [this] { return read_local_header(); });
    return data_offset_;
  }

  std::uint64_t read_local_header() const {
    const Storage& file = *archive_->bytes;
    std::string header(zip::local_header_size + name_.size(), '\0');
    if (lies_within(header_offset_, header.size(), file.size())) {
      file.read_at(header_offset_, std::as_writable_bytes(std::span(header)));
    }
    if (!header.starts_with(zip::local_header)) fail_record(name_, "has no header");
    std::array<std::uint16_t, 2> name_and_extra_sizes{};
    std::memcpy(name_and_extra_sizes.data(), &header[26], 4);
    // No CRC covers a name, which in npz is the tensor's.
    if (name_and_extra_sizes[0] != name_.size() || !header.ends_with(name_)) {
      fail_record(name_, "has another name in its own header");
    }
    const std::uint64_t offset = header_offset_ + header.size() + name_and_extra_sizes[1];
    if (!lies_within(offset, size_, file.size())) fail_record(name_, "runs past the end");
    return offset;
  }

  std::shared_ptr<const Input> archive_;
  std::string name_;
  std::uint64_t header_offset_;
  std::uint64_t size_;
  std::uint32_t crc_;
  mutable std::atomic<bool> trusted_;
  mutable std::atomic<std::uint64_t> data_offset_{0};
  mutable PassingCrc passed_;
};

class Inflater final : public Decoder {
 public:
  Inflater(StoragePtr packed, const ZipEntry& entry)
      : stream_(
            start_decompressing(Compression::deflate, std::move(packed), "the record " + quote(entry.name))),
        name_(entry.name),
        saved_crc_(entry.crc) {}

  void decode(std::span<std::byte> out) override {
    stream_->decode(out);
    crc_ = crc_of(out, crc_);
  }

  void finish() override {
    stream_->finish();
    compare_crcs(name_, saved_crc_, crc_);
  }

 private:
  std::unique_ptr<Decoder> stream_;
  std::string name_;
  std::uint32_t saved_crc_;
  std::uint32_t crc_ = 0;
};

}  // namespace

StoragePtr open_zip_record(const std::shared_ptr<const Input>& archive, const ZipEntry& entry) {
  if (entry.encrypted || (entry.method != zip::stored && entry.method != zip::deflated)) {
    fail(Failure::unsupported,
         "the record {} is encrypted, or compressed by another method than deflate. Unpack the archive, and "
         "zip it again without that",
         quote(entry.name));
  }
  if (entry.method == zip::stored) {
    if (entry.size != entry.packed_size) fail_record(entry.name, "has two sizes");
    return std::make_shared<StoredRecord>(archive, entry, entry.crc);
  }
  // The CRC covers the inflated bytes.
  return decoded(
      std::make_shared<StoredRecord>(archive, entry, 0), entry.size,
      [entry](const StoragePtr& packed) { return std::make_unique<Inflater>(packed, entry); }, archive->name);
}

}  // namespace weightport
