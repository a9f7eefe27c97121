#include <algorithm>
#include <numeric>

#include "base/checked.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/framing.hpp"
#include "formats/msgpack.hpp"
#include "formats/writers.hpp"

namespace weightport {
namespace {

// Python's msgpack packs no deeper than 511 levels.
constexpr std::ptrdiff_t most_slashes = 500;

// How a kind of value gives its size: inside the code `small` while below `small_limit`, or else in the
// narrowest field that fits. Fields start at `narrowest` bytes after the code `sized`, and double.
struct Encoding {
  unsigned small;
  std::uint64_t small_limit;
  unsigned sized;
  std::size_t narrowest;
};

constexpr Encoding of_integer{0x00, 128, 0xcc, 1};
constexpr Encoding of_map{0x80, 16, 0xde, 2};
constexpr Encoding of_array{0x90, 16, 0xdc, 2};
constexpr Encoding of_text{0xa0, 32, 0xd9, 1};
constexpr Encoding of_bytes{0, 0, 0xc4, 1};
constexpr Encoding of_extension{0, 0, 0xc7, 1};
constexpr char fixed_extension_of_16 = '\xd8';
constexpr char true_code = '\xc3';

void put(std::string& out, const Encoding& encoding, std::uint64_t size) {
  if (size < encoding.small_limit) {
    out += static_cast<char>(encoding.small + size);
    return;
  }
  unsigned code = encoding.sized;
  std::size_t width = encoding.narrowest;
  for (; width < 8 && size >> (8 * width) != 0; width *= 2) ++code;
  out += static_cast<char>(code);
  put_big_endian(out, size, width);
}

void put_text(std::string& out, std::string_view text) {
  put(out, of_text, text.size());
  out += text;
}

// Orders names key by key, as Flax does, so that those under one key stand together.
bool comes_before(std::string_view a, std::string_view b) {
  return std::ranges::lexicographical_compare(a, b, [](char x, char y) {
    const auto rank = [](char c) { return c == '/' ? -1 : static_cast<unsigned char>(c); };
    return rank(x) < rank(y);
  });
}

class TreeLayout {
 public:
  explicit TreeLayout(std::span<const TensorInfo> tensors) : tensors_(tensors), extents_(tensors.size()) {}

  FileLayout lay_out() {
    std::vector<std::size_t> order(tensors_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, comes_before, [this](std::size_t index) { return name(index); });
    put_map(order, 0);
    leave_room(0);
    return {.size = size_,
            .extents = std::move(extents_),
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

    put(pending_, of_map, groups.size());
    for (const std::span<const std::size_t> group : groups) {
      const std::string_view first = name(group.front());
      const std::string_view key = key_of(group.front());
      if (key == flax::chunked_key) {
        fail(Failure::unsupported, "Flax keeps a part of the name {} for itself. Write another format",
             quote(first));
      }
      put_text(pending_, key);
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
    const TensorInfo& tensor = tensors_[index];
    if (byte_size(tensor) <= flax::largest_chunk) {
      put_array(index, tensor.shape);
      return;
    }
    put(pending_, of_map, 3);
    put_text(pending_, flax::chunked_key);
    pending_ += true_code;
    put_text(pending_, "shape");
    put(pending_, of_map, tensor.shape.size());
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      put_text(pending_, std::to_string(axis));
      put(pending_, of_integer, tensor.shape[axis]);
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
    put_text(pending_, "chunks");
    put(pending_, of_map, chunks);
    for (std::uint64_t chunk = 0; chunk < chunks; ++chunk) {
      put_text(pending_, std::to_string(chunk));
      put_array(index, {static_cast<std::int64_t>(std::min(per_chunk, elements - chunk * per_chunk))});
    }
  }

  // Of a whole tensor, or of its next chunk.
  void put_array(std::size_t index, const Shape& shape) {
    const DType dtype = tensors_[index].dtype;
    const std::uint64_t size = byte_size(dtype, shape);
    std::string description;
    put(description, of_array, 3);
    put(description, of_array, shape.size());
    for (const std::int64_t length : shape) put(description, of_integer, length);
    put_text(description, spelling_of(dtype).name);
    put(description, of_bytes, size);

    if (description.size() + size == 16) {
      pending_ += fixed_extension_of_16;
    } else {
      put(pending_, of_extension, description.size() + size);
    }
    pending_ += static_cast<char>(flax::array_extension);
    pending_ += description;
    extents_[index].push_back(leave_room(size));
  }

  Extent leave_room(std::uint64_t size) {
    const Extent room{.offset = size_ + pending_.size(), .size = size};
    if (!pending_.empty()) runs_.emplace_back(size_, std::exchange(pending_, {}));
    size_ = checked_add(room.offset, size);
    return room;
  }

  std::span<const TensorInfo> tensors_;
  std::vector<std::vector<Extent>> extents_;
  std::vector<std::pair<std::uint64_t, std::string>> runs_;  // of framing, between the arrays
  std::string pending_;
  std::uint64_t size_ = 0;
};

}  // namespace

FileLayout lay_out_msgpack(const FileContents& contents) {
  for (const TensorInfo& tensor : contents.tensors) {
    if (std::ranges::count(tensor.name, '/') > most_slashes) {
      fail(Failure::unsupported, "{} would nest more than {} levels deep in msgpack. Write another format",
           quote(tensor.name), most_slashes);
    }
  }
  return TreeLayout(contents.tensors).lay_out();
}

}  // namespace weightport
