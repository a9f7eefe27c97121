#include "formats/orbax/ocdbt.hpp"

#include <algorithm>

#include "formats/bytes/compression.hpp"
#include "formats/bytes/cursor.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"
#include "formats/orbax/crc32c.hpp"

namespace weightport {
namespace {

constexpr std::string_view manifest_magic = "\x0c\xdb\x3a\x2a";
constexpr std::string_view node_magic = "\x0c\xdb\x20\xde";
// So that a node which is named again and again also reaches the limit.
constexpr std::uint64_t bytes_for_a_node = 2000;

using Column = std::vector<std::uint64_t>;

// The fields of a manifest or a node. A table is stored column by column.
class Columns {
 public:
  Columns(std::string_view bytes, std::string_view file) : rest_(bytes), file_(file) {}

  std::string_view rest() const { return rest_; }

  [[noreturn]] void fail_index(std::string_view reason) const {
    fail(Failure::damaged, "the OCDBT index in {} is damaged: {}. Download or copy it again", quote(file_),
         reason);
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) fail_index("it ends too soon");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::uint8_t byte() { return static_cast<std::uint8_t>(take(1).front()); }

  std::uint64_t number() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const std::uint64_t group = byte();
      value |= (group & 0x7f) << shift;
      if (group < 0x80) return value;
    }
    fail_index("a number has no end");
  }

  // Of a table's rows.
  std::size_t count() {
    const std::uint64_t rows = number();
    if (rows > rest_.size()) fail_index("it ends too soon");
    if (rows > most_ocdbt_keys)
      fail(Failure::limit, "its OCDBT index passes the limit of {} keys", most_ocdbt_keys);
    return rows;
  }

  Column column(std::size_t rows) {
    Column values(rows);
    for (std::uint64_t& value : values) value = number();
    return values;
  }

 private:
  std::string_view rest_;
  std::string_view file_;
};

// Sorted texts are stored as what each adds to the start of the one before.
struct TextLengths {
  Column shared;  // the first text has no entry
  Column added;

  TextLengths(Columns& in, std::size_t rows)
      : shared(in.column(rows == 0 ? 0 : rows - 1)), added(in.column(rows)) {}
};

struct DataFile {
  std::string path;
  std::size_t base_size = 0;  // of the start of `path` that the paths in that file follow
};

struct NodeAddress {
  DataFile file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

StoragePtr range_in_file(const StoragePtr& file, const std::string& path, std::uint64_t offset,
                         std::uint64_t size) {
  if (!lies_within(offset, size, file->size())) {
    fail(Failure::damaged,
         "{} is truncated: {} bytes are needed at byte {}, but it ends at {}. Download or copy it again",
         quote(path), size, offset, file->size());
  }
  return range_of(file, offset, size);
}

}  // namespace

class Ocdbt::Reader {
 public:
  explicit Reader(Ocdbt& store) : store_(&store) {}

  void read_manifest() {
    const std::string name(ocdbt_manifest);
    const std::string body = body_of(*store_->open_(name), manifest_magic, name);
    Columns in(body, name);
    in.take(16);  // the store's id
    if (in.number() != 0) {
      fail(Failure::unsupported, "its OCDBT manifest is of the numbered kind, which is not read");
    }
    in.column(2);                      // the largest value in a leaf, and the largest node
    in.byte();                         // the width of the tree of versions
    if (in.number() != 0) in.take(4);  // the level of compression
    const std::vector<DataFile> files = read_data_files(in, "");

    const std::size_t versions = in.count();
    if (versions == 0) in.fail_index("it has no version");
    in.column(versions);  // their numbers, which ascend
    const auto height = static_cast<std::uint8_t>(in.take(versions).back());
    const NodeAddress root = read_addresses(in, versions, files).back();
    const std::uint64_t keys = in.column(versions).back();
    if (keys > 0) read_node(root, height, "");
    if (store_->entries_.size() != keys) in.fail_index("it counts other keys than its tree has");
  }

 private:
  void spend(std::uint64_t bytes) {
    if (bytes > largest_ocdbt_index - spent_)
      fail(Failure::limit, "its OCDBT index passes the limit of {}", size_text(largest_ocdbt_index));
    spent_ += bytes;
  }

  // Between a header, which says how it is compressed, and a checksum.
  std::string body_of(const Storage& stored, std::string_view magic, const std::string& file) {
    spend(bytes_for_a_node + stored.size());
    const std::string whole = read_bytes(stored, 0, stored.size());
    Columns in(std::string_view(whole).substr(0, whole.size() - std::min(whole.size(), crc32c_size)), file);
    if (in.take(magic.size()) != magic) in.fail_index("it has the wrong signature");
    std::uint64_t length = 0;
    std::memcpy(&length, in.take(sizeof length).data(), sizeof length);
    if (length != whole.size())
      in.fail_index(length > whole.size() ? "it is truncated" : "it has the wrong length");
    if (!ends_with_own_crc32c(whole)) in.fail_index("it has the wrong checksum");
    const std::uint64_t version = in.number();
    const std::uint64_t compression = in.number();
    if (version != 0 || compression > 1) {
      fail(Failure::unsupported, "{} is OCDBT of version {} with compression {}, which is not read",
           quote(file), version, compression);
    }
    if (compression == 0) return std::string(in.rest());

    const auto stream =
        start_decompressing(Compression::zstd, storage_holding(std::string(in.rest())), quote(file));
    std::string body;
    std::string piece(std::size_t{16} << 10, '\0');
    while (const std::size_t count = stream->fill(std::as_writable_bytes(std::span(piece)))) {
      spend(count);
      body.append(piece, 0, count);
    }
    return body;
  }

  std::vector<std::string> read_texts(Columns& in, const TextLengths& lengths, const std::string& start) {
    std::vector<std::string> texts;
    std::string text = start;
    for (std::size_t row = 0; row < lengths.added.size(); ++row) {
      const std::uint64_t shared = row == 0 ? 0 : lengths.shared[row - 1];
      if (shared > text.size() - start.size()) in.fail_index("a name shares more than the one before it has");
      text.resize(start.size() + shared);
      text += in.take(lengths.added[row]);
      spend(sizeof(std::string) + text.size());
      texts.push_back(text);
    }
    return texts;
  }

  std::vector<DataFile> read_data_files(Columns& in, const std::string& base) {
    const std::size_t rows = in.count();
    const TextLengths lengths(in, rows);
    const Column base_sizes = in.column(rows);
    std::vector<DataFile> files;
    for (std::string& path : read_texts(in, lengths, base)) {
      const std::uint64_t own_base = base_sizes[files.size()];
      if (own_base > path.size() - base.size()) in.fail_index("a path is shorter than its base");
      files.push_back({std::move(path), base.size() + own_base});
    }
    return files;
  }

  static Column read_file_numbers(Columns& in, std::size_t rows, std::size_t files) {
    Column numbers = in.column(rows);
    if (std::ranges::any_of(numbers, [&](std::uint64_t number) { return number >= files; }))
      in.fail_index("it refers to a file that it does not name");
    return numbers;
  }

  std::vector<NodeAddress> read_addresses(Columns& in, std::size_t rows, const std::vector<DataFile>& files) {
    const Column numbers = read_file_numbers(in, rows, files.size());
    const Column offsets = in.column(rows);
    const Column sizes = in.column(rows);
    std::vector<NodeAddress> addresses;
    for (std::size_t row = 0; row < rows; ++row) {
      spend(sizeof(NodeAddress) + files[numbers[row]].path.size());
      addresses.push_back({files[numbers[row]], offsets[row], sizes[row]});
    }
    return addresses;
  }

  // Every key in it starts with `prefix`, which it leaves out.
  void read_node(const NodeAddress& address, std::uint8_t height, const std::string& prefix) {
    const std::string& path = address.file.path;
    const std::string body =
        body_of(*range_in_file(store_->open_(path), path, address.offset, address.size), node_magic, path);
    Columns in(body, path);
    if (in.byte() != height) in.fail_index("a node has the wrong height");
    std::vector<DataFile> files = read_data_files(in, path.substr(0, address.file.base_size));
    const std::size_t rows = in.count();
    const TextLengths lengths(in, rows);
    if (height == 0) return read_leaf(in, read_texts(in, lengths, prefix), std::move(files));

    const Column common = in.column(rows);
    const std::vector<std::string> keys = read_texts(in, lengths, prefix);
    const std::vector<NodeAddress> children = read_addresses(in, rows, files);
    for (std::size_t row = 0; row < rows; ++row) {
      if (common[row] > keys[row].size() - prefix.size()) in.fail_index("a key is shorter than its prefix");
      read_node(children[row], height - 1, keys[row].substr(0, prefix.size() + common[row]));
    }
  }

  void read_leaf(Columns& in, std::vector<std::string> keys, std::vector<DataFile> files) {
    const Column sizes = in.column(keys.size());
    const Column is_in_file = in.column(keys.size());
    if (std::ranges::any_of(is_in_file, [](std::uint64_t kind) { return kind > 1; }))
      in.fail_index("a value is of an unknown kind");
    const auto in_files = static_cast<std::size_t>(std::ranges::count(is_in_file, 1U));
    const Column numbers = read_file_numbers(in, in_files, files.size());
    const Column offsets = in.column(in_files);

    std::vector<OcdbtHolder>& holders = store_->holders_;
    const std::size_t own = holders.size();
    holders.push_back({.bytes = storage_holding(std::string(in.rest()))});
    for (DataFile& file : files) holders.push_back({.path = std::move(file.path)});

    std::vector<OcdbtEntry>& entries = store_->entries_;
    if (entries.size() + keys.size() > most_ocdbt_keys)
      fail(Failure::limit, "its OCDBT index passes the limit of {} keys", most_ocdbt_keys);
    const std::size_t own_size = in.rest().size();
    for (std::size_t row = 0, next = 0; row < keys.size(); ++row) {
      if (!entries.empty() && keys[row] <= entries.back().key) in.fail_index("its keys are out of order");
      if (is_in_file[row] == 0) {
        entries.push_back({std::move(keys[row]), own_size - in.rest().size(), sizes[row], own});
        in.take(sizes[row]);
      } else {
        entries.push_back({std::move(keys[row]), offsets[next], sizes[row], own + 1 + numbers[next]});
        ++next;
      }
    }
  }

  Ocdbt* store_;
  std::uint64_t spent_ = 0;
};

Ocdbt::Ocdbt(OpenStoreFile open) : open_(std::move(open)) { Reader(*this).read_manifest(); }

StoragePtr Ocdbt::find(std::string_view key) const {
  const auto entry = std::ranges::lower_bound(entries_, key, std::less<>(), &OcdbtEntry::key);
  if (entry == entries_.end() || entry->key != key) return nullptr;
  const OcdbtHolder& holder = holders_[entry->holder];
  return range_in_file(holder.bytes ? holder.bytes : open_(holder.path), holder.path, entry->offset,
                       entry->size);
}

}  // namespace weightport
