#include "formats/orbax/zarr.hpp"

#include <algorithm>
#include <limits>

#include "formats/bytes/cursor.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"
#include "formats/orbax/crc32c.hpp"
#include "formats/orbax/zarr_description.hpp"
#include "formats/pieces/pieces.hpp"

namespace weightport {
namespace {

// How many cells it takes to cover each axis.
Shape grid_over(const Shape& shape, const Shape& cell) {
  Shape grid(shape.size());
  for (std::size_t axis = 0; axis < grid.size(); ++axis)
    grid[axis] = (shape[axis] + cell[axis] - 1) / cell[axis];
  return grid;
}

// The place that has this number in row-major order.
Shape place_in(const Shape& grid, std::uint64_t number) {
  Shape place(grid.size());
  for (std::size_t axis = grid.size(); axis-- > 0; number /= grid[axis])
    place[axis] = static_cast<std::int64_t>(number % grid[axis]);
  return place;
}

Shape start_of(const Shape& place, const Shape& cell, Shape origin) {
  for (std::size_t axis = 0; axis < origin.size(); ++axis) origin[axis] += place[axis] * cell[axis];
  return origin;
}

// Chunks that lie side by side are read in turns, and each has only its share in the bytes that are under
// way. With windows of that size, many are decoded at once in little memory.
std::uint64_t window_for(const ZarrArray& array) {
  const Shape& chunk = array.chunk();
  const Shape grid = grid_over(array.shape, chunk);
  std::uint64_t side_by_side = 1;
  std::uint64_t turn = 0;
  bool is_inside_chunk = false;
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    if (is_inside_chunk && grid[axis] > 1) {
      if (turn == 0)
        turn = byte_size(array.dtype, Shape(chunk.begin() + static_cast<std::ptrdiff_t>(axis), chunk.end()));
      side_by_side *= grid[axis];
    }
    is_inside_chunk = is_inside_chunk || chunk[axis] > 1;
  }
  return (largest_window / side_by_side) + turn;
}

class ChunkReader {
 public:
  ChunkReader(ZarrStore& store, ZarrArray array)
      : store_(&store), array_(std::move(array)), window_(window_for(array_)) {}

  Tensor read(const std::string& path) {
    const Shape grid = grid_over(array_.shape, array_.cell);
    const Shape inner_grid = grid_over(array_.cell, array_.chunk());
    const std::uint64_t cells = element_count(grid);
    store_->chunks = checked_add(store_->chunks, checked_multiply(cells, element_count(inner_grid)));
    if (store_->chunks > most_chunks)
      fail(Failure::limit, "its chunks and those before it pass the limit of {}", most_chunks);

    for (std::uint64_t number = 0; number < cells; ++number) {
      const Shape place = place_in(grid, number);
      const Shape start = start_of(place, array_.cell, Shape(grid.size()));
      const std::string key = path + '/' + array_.key_of(place);
      if (const StoragePtr value = store_->find(key); !value) {
        add_absent(start, array_.cell, key);
      } else if (array_.sharding) {
        add_shard(start, value, key, *array_.sharding, inner_grid);
      } else {
        add_chunk(start, value, key);
      }
    }
    return tensor_of_pieces(array_.dtype, array_.shape, std::move(pieces_));
  }

 private:
  Shape within_array(const Shape& start, Shape size) const {
    for (std::size_t axis = 0; axis < size.size(); ++axis)
      size[axis] = std::clamp<std::int64_t>(array_.shape[axis] - start[axis], 0, size[axis]);
    return size;
  }

  void add_absent(const Shape& start, const Shape& size, const std::string& key) {
    if (store_->has_every_chunk) {
      fail(Failure::damaged, "its chunk {} is missing. Download or copy the whole checkpoint again",
           quote(key));
    }
    if (!array_.fills_with_zeros) {
      fail(Failure::unsupported, "its chunk {} stands for a fill_value other than 0, which is not read",
           quote(key));
    }
    pieces_.push_back(
        {start, strided_tensor(array_.dtype, within_array(start, size), Shape(size.size()), zero_, 0)});
  }

  void add_chunk(const Shape& start, StoragePtr bytes, const std::string& key) {
    const std::uint64_t size = byte_size(array_.dtype, array_.chunk());
    store_->chunk_bytes = checked_add(store_->chunk_bytes, size);
    if (array_.compression) {
      const auto start_decoder = [method = *array_.compression, key](const StoragePtr& packed) {
        return start_decompressing(method, packed, "the chunk " + quote(key));
      };
      bytes = decoded(std::move(bytes), size, start_decoder, store_->name, window_);
    } else if (bytes->size() != size) {
      fail(Failure::damaged, "its chunk {} has {} bytes, not {}. Is it truncated?", quote(key), bytes->size(),
           size);
    }
    if (array_.is_big_endian) bytes = byte_swapped(std::move(bytes), array_.dtype);
    Tensor view = dense_tensor(array_.dtype, array_.chunk(), std::move(bytes), array_.order);
    view.shape = within_array(start, array_.chunk());
    pieces_.push_back({start, std::move(view)});
  }

  // Its index has an offset and a length for each chunk.
  void add_shard(const Shape& origin, const StoragePtr& shard, const std::string& key,
                 const ZarrSharding& sharding, const Shape& grid) {
    const auto fail_shard = [&](std::string_view fault) {
      fail(Failure::damaged,
           "the index of its chunk {} {}: the chunk is truncated or damaged. Download or copy it again",
           quote(key), fault);
    };
    const std::uint64_t count = element_count(grid);
    const std::uint64_t index_size = (16 * count) + (sharding.has_checksum ? crc32c_size : 0);
    if (index_size > shard->size()) fail_shard("is missing");
    std::string bytes =
        read_bytes(*shard, sharding.has_index_first ? 0 : shard->size() - index_size, index_size);
    if (sharding.has_checksum && !ends_with_own_crc32c(bytes)) fail_shard("has the wrong checksum");

    Cursor index(storage_holding(std::move(bytes)));
    for (std::uint64_t number = 0; number < count; ++number) {
      const std::uint64_t offset = index.little_endian(8);
      const std::uint64_t size = index.little_endian(8);
      const Shape start = start_of(place_in(grid, number), sharding.chunk, origin);
      if (element_count(within_array(start, sharding.chunk)) == 0) continue;
      if ((offset & size) == std::numeric_limits<std::uint64_t>::max()) {
        add_absent(start, sharding.chunk, key);
        continue;
      }
      if (!lies_within(offset, size, shard->size())) fail_shard("points beyond its end");
      add_chunk(start, range_of(shard, offset, size), key);
    }
  }

  ZarrStore* store_;
  ZarrArray array_;
  std::uint64_t window_;
  StoragePtr zero_ = storage_holding(std::string(8, '\0'));
  std::vector<TensorPiece> pieces_;
};

}  // namespace

Tensor read_zarr_array(ZarrStore& store, const std::string& path) {
  const std::string key = path + (store.is_version_3 ? "/zarr.json" : "/.zarray");
  const StoragePtr text = store.find(key);
  if (!text) fail(Failure::damaged, "{} is missing. Download or copy the whole checkpoint again", quote(key));
  if (text->size() > largest_zarr_description) {
    fail(Failure::limit, "{} has {}; the limit is {}", quote(key), size_text(text->size()),
         size_text(largest_zarr_description));
  }
  const Json description = parse_json(read_bytes(*text, 0, text->size()), key, Failure::damaged);
  text->check({});
  return ChunkReader(store, store.is_version_3 ? describe_zarr3(description) : describe_zarr2(description))
      .read(path);
}

}  // namespace weightport
