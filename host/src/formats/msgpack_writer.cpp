#include <algorithm>
#include <msgpack/pack.hpp>
#include <numeric>

#include "base/checked.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/framing.hpp"
#include "formats/msgpack.hpp"

namespace weightport {
namespace {

// Python's msgpack packs no deeper than 511 levels.
constexpr std::ptrdiff_t most_slashes = 500;

// Counts and sizes fit 32 bits, by the limits on tensors and on a chunk.
class Packed {
 public:
  std::string bytes;

  void map(std::size_t entries) { packer().pack_map(narrow(entries)); }
  void array(std::size_t items) { packer().pack_array(narrow(items)); }
  void integer(std::int64_t value) { packer().pack_int64(value); }
  void truth() { packer().pack_true(); }
  void text(std::string_view value) {
    packer().pack_str(narrow(value.size()));
    bytes += value;
  }
  // Their bodies follow.
  void start_bytes(std::uint64_t size) { packer().pack_bin(narrow(size)); }
  void start_extension(std::uint64_t size, std::uint8_t type) {
    packer().pack_ext(size, static_cast<std::int8_t>(type));
  }

  // For the library.
  void write(const char* data, std::size_t size) { bytes.append(data, size); }

 private:
  msgpack::packer<Packed> packer() { return {*this}; }
  static std::uint32_t narrow(std::uint64_t size) { return static_cast<std::uint32_t>(size); }
};

// Orders names key by key, as Flax does, so that those under one key stand together.
bool comes_before(std::string_view a, std::string_view b) {
  return std::ranges::lexicographical_compare(a, b, [](char x, char y) {
    const auto rank = [](char c) { return c == '/' ? -1 : static_cast<unsigned char>(c); };
    return rank(x) < rank(y);
  });
}

class TreeLayout {
 public:
  explicit TreeLayout(std::span<const TensorSpec> tensors) : tensors_(tensors), offsets_(tensors.size()) {}

  FileLayout lay_out() {
    std::vector<std::size_t> order(tensors_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, comes_before, [this](std::size_t index) { return name(index); });
    put_map(order, 0);
    leave_room(0);
    return {.size = size_,
            .offsets = std::move(offsets_),
            .chunks = std::move(chunks_),
            .write_framing = [runs = std::move(runs_)](const WriteAt& write,
                                                       std::span<const std::uint32_t> /*crcs*/) {
              for (const auto& [offset, bytes] : runs) write(offset, bytes_of(bytes));
            }};
  }

 private:
  std::string_view name(std::size_t index) const { return tensors_[index].name; }

  // `members` are the tensors whose names agree up to `start`.
  void put_map(std::span<const std::size_t> members, std::size_t start) {
    const auto key_of = [&](std::size_t index) {
      const std::string_view rest = name(index).substr(start);
      return rest.substr(0, rest.find('/'));
    };
    std::vector<std::span<const std::size_t>> groups;
    while (!members.empty()) {
      const std::string_view key = key_of(members.front());
      const auto end = std::ranges::find_if(members, [&](std::size_t index) { return key_of(index) != key; });
      groups.push_back(members.first(end - members.begin()));
      members = members.subspan(groups.back().size());
    }

    pending_.map(groups.size());
    for (const std::span<const std::size_t> group : groups) {
      const std::string_view first = name(group.front());
      const std::string_view key = key_of(group.front());
      if (key == flax::chunked_key) {
        fail(Failure::unsupported, "Flax keeps a key in the name {} for itself. Write another format",
             quote(first));
      }
      pending_.text(key);
      if (start + key.size() < first.size()) {
        put_map(group, start + key.size() + 1);
      } else if (group.size() == 1) {
        put_tensor(group.front());
      } else {
        fail(Failure::unsupported,
             "msgpack nests names on '/', so it cannot hold both {} and {}. Write another format",
             quote(first), quote(name(group[1])));
      }
    }
  }

  void put_tensor(std::size_t index) {
    const TensorSpec& tensor = tensors_[index];
    if (byte_size(tensor) <= flax::largest_chunk) {
      offsets_[index] = put_array(tensor.dtype, tensor.shape).offset;
      return;
    }
    pending_.map(3);
    pending_.text(flax::chunked_key);
    pending_.truth();
    pending_.text("shape");
    pending_.map(tensor.shape.size());
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      pending_.text(std::to_string(axis));
      pending_.integer(tensor.shape[axis]);
    }

    const std::uint64_t elements = element_count(tensor.shape);
    const std::uint64_t per_chunk = flax::largest_chunk / element_size(tensor.dtype);
    const std::uint64_t chunks = (elements + per_chunk - 1) / per_chunk;
    // A plan may fill a tensor of any size, and the check for space comes only after the layout.
    constexpr std::uint64_t most_chunks = 100'000;
    if (chunks > most_chunks) {
      fail(Failure::limit, "{} has {}; the limit in msgpack is {}", quote(tensor.name),
           size_text(byte_size(tensor)), size_text(most_chunks * flax::largest_chunk));
    }
    pending_.text("chunks");
    pending_.map(chunks);
    for (std::uint64_t chunk = 0; chunk < chunks; ++chunk) {
      pending_.text(std::to_string(chunk));
      chunks_[index].push_back(put_array(
          tensor.dtype, {static_cast<std::int64_t>(std::min(per_chunk, elements - chunk * per_chunk))}));
    }
    offsets_[index] = chunks_[index].front().offset;
  }

  // Of a whole tensor, or of its next chunk.
  Extent put_array(DType dtype, const Shape& shape) {
    const std::uint64_t size = byte_size(dtype, shape);
    Packed description;
    description.array(3);
    description.array(shape.size());
    for (const std::int64_t length : shape) description.integer(length);
    description.text(spelling_of(dtype).name);
    description.start_bytes(size);

    pending_.start_extension(description.bytes.size() + size, flax::array_extension);
    pending_.bytes += description.bytes;
    return leave_room(size);
  }

  Extent leave_room(std::uint64_t size) {
    const Extent room{.offset = size_ + pending_.bytes.size(), .size = size};
    if (!pending_.bytes.empty()) runs_.emplace_back(size_, std::exchange(pending_.bytes, {}));
    size_ = checked_add(room.offset, size);
    return room;
  }

  std::span<const TensorSpec> tensors_;
  std::vector<std::uint64_t> offsets_;
  std::map<std::size_t, std::vector<Extent>> chunks_;
  std::vector<std::pair<std::uint64_t, std::string>> runs_;  // of framing, between the arrays
  Packed pending_;
  std::uint64_t size_ = 0;
};

}  // namespace

FileLayout lay_out_msgpack(const FileContents& contents) {
  for (const TensorSpec& tensor : contents.tensors) {
    if (std::ranges::count(tensor.name, '/') > most_slashes) {
      fail(Failure::unsupported, "{} would nest more than {} levels deep in msgpack. Write another format",
           quote(tensor.name), most_slashes);
    }
  }
  return TreeLayout(contents.tensors).lay_out();
}

}  // namespace weightport
