#include "engine/stream.hpp"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "base/checked.hpp"
#include "engine/buffer.hpp"
#include "engine/gather.hpp"
#include "engine/strided_copy.hpp"
#include "engine/tiling.hpp"

namespace weightport {
namespace {

// Shared among the threads. A transposed tile is read or written in short runs, which grow with it.
constexpr std::uint64_t all_tiles_bytes = 16 << 20;

struct Tile {
  std::size_t index = 0;
  std::shared_ptr<const Mosaic> mosaic;
  Box box;
};

// Hands out the tiles of one value after another. A value is lowered only when its turn comes, and
// released with its last tile.
class TileQueue {
 public:
  TileQueue(std::span<const Expression> values, std::uint64_t tile_bytes)
      : values_(values), tile_bytes_(tile_bytes) {}

  std::optional<Tile> next() {
    const std::scoped_lock lock(mutex_);
    for (; !mosaic_; ++index_) {
      if (index_ == values_.size()) return std::nullopt;
      if (element_count(values_[index_].shape) == 0) continue;
      mosaic_ = std::make_shared<Mosaic>(lower(values_[index_]));
      size_ = tile_size(*mosaic_, tile_bytes_);
      start_.assign(size_.size(), 0);
    }
    Tile tile{index_ - 1, mosaic_, {start_, size_}};
    for (std::size_t axis = 0; axis < size_.size(); ++axis) {
      tile.box.size[axis] = std::min(size_[axis], mosaic_->shape[axis] - start_[axis]);
    }
    if (!step()) mosaic_.reset();
    return tile;
  }

 private:
  bool step() {
    for (std::size_t axis = size_.size(); axis-- > 0; start_[axis] = 0) {
      start_[axis] += size_[axis];
      if (start_[axis] < mosaic_->shape[axis]) return true;
    }
    return false;
  }

  std::span<const Expression> values_;
  std::uint64_t tile_bytes_;
  std::mutex mutex_;
  std::size_t index_ = 0;  // of the next value to lower
  std::shared_ptr<const Mosaic> mosaic_;
  Shape size_;
  Shape start_;
};

// Hands a gathered tile to the sink, in runs that are contiguous in the whole tensor.
void deliver(const Tile& tile, const std::byte* bytes, const Sink& sink) {
  const Shape in_tile = row_major_strides(tile.box.size);
  const Shape in_tensor = row_major_strides(tile.mosaic->shape);
  CopyAxes axes;
  std::int64_t first = 0;
  for (std::size_t axis = 0; axis < in_tile.size(); ++axis) {
    axes.push_back({tile.box.size[axis], in_tile[axis], in_tensor[axis]});
    first += tile.box.start[axis] * in_tensor[axis];
  }
  axes = in_source_order(std::move(axes));
  const std::size_t size = element_size(tile.mosaic->dtype);
  std::size_t run_bytes = size;
  if (!axes.empty() && axes.back().to == 1) {
    run_bytes *= static_cast<std::size_t>(axes.back().length);
    axes.pop_back();
  }
  for_each_position(axes, [&](std::int64_t from, std::int64_t to) {
    sink(tile.index, (first + to) * size, {bytes + (from * size), run_bytes});
  });
}

}  // namespace

unsigned threads_for(std::span<const Expression> values) {
  bool is_costly = false;
  for (const Expression& value : values) {
    for_each_node(value, [&](const Expression& node) {
      is_costly = is_costly || (node.operation && node.operation->is_costly());
    });
  }
  return is_costly ? usable_cores() : 0;
}

std::uint64_t total_bytes(std::span<const Expression> values) {
  std::uint64_t total = 0;
  for (const Expression& value : values) total = checked_add(total, byte_size(value.dtype, value.shape));
  return total;
}

void stream_values(std::span<const Expression> values, Workers& workers, const Sink& sink,
                   const std::function<void(std::size_t index)>& on_cast_nan) {
  const std::uint64_t total = total_bytes(values);
  const std::uint64_t tile_bytes = all_tiles_bytes / workers.size();
  TileQueue tiles(values, tile_bytes);
  workers.run(total, [&] {
    Buffer buffer;
    Scratch scratch;
    std::byte* gathered = buffer.with_room_for(std::min(tile_bytes, total));
    while (const std::optional<Tile> tile = tiles.next()) {
      gather_box(*tile->mosaic, tile->box, gathered, scratch);
      if (std::exchange(scratch.cast_found_nan, false) && on_cast_nan) on_cast_nan(tile->index);
      deliver(*tile, gathered, sink);
      workers.advance(byte_size(tile->mosaic->dtype, tile->box.size));
    }
  });
}

void check_sources(std::span<const Expression> values, Workers& workers) {
  std::vector<const Storage*> storages;
  for (const Expression& value : values) {
    for_each_source(value, [&](const Tensor& tensor) { storages.push_back(tensor.storage.get()); });
  }
  std::ranges::sort(storages);
  storages.erase(std::unique(storages.begin(), storages.end()), storages.end());
  const std::function<void()> on_progress = [&] { workers.advance(0); };
  std::atomic<std::size_t> next{0};
  workers.run(total_bytes(values), [&] {
    for (std::size_t i = next++; i < storages.size(); i = next++) {
      if (storages[i] != nullptr) storages[i]->check(on_progress);
    }
  });
}

}  // namespace weightport
