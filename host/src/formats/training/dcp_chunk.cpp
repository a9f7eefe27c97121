#include "formats/training/dcp_chunk.hpp"

#include <mutex>

#include "formats/bytes/storages.hpp"
#include "formats/expansion.hpp"
#include "formats/pieces/pieces.hpp"
#include "formats/training/saved.hpp"

namespace weightport {
namespace {

// The row-major bytes of a piece, whatever strides it was saved with.
class ChunkBytes final : public Storage {
 public:
  ChunkBytes(ChunkPlace place, std::shared_ptr<const TensorSpec> whole, Shape shape)
      : place_(std::move(place)), whole_(std::move(whole)), shape_(std::move(shape)) {}

  std::uint64_t size() const override { return byte_size(whole_->dtype, shape_); }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    std::unique_lock lock(mutex_);
    if (!opened_) opened_ = open();
    lock.unlock();
    opened_->read_at(offset, out);
  }

  void check(const std::function<void()>& on_progress) const override {
    std::unique_lock lock(mutex_);
    const StoragePtr opened = opened_;
    lock.unlock();
    if (opened) opened->check(on_progress);
  }

 private:
  StoragePtr open() const {
    const Input range{.bytes = range_of(place_.file, place_.offset, place_.length),
                      .name = place_.file->path()};
    try {
      return with_torch_file(range, [&](TorchFile& saved) {
        const Tensor view = tensor_in(saved, saved.pickle.root);
        if (view.dtype != whole_->dtype || view.shape != shape_) {
          fail(Failure::damaged, "it has {} {} where the metadata says {} {}", name_of(view.dtype),
               shape_text(view.shape), name_of(whole_->dtype), shape_text(shape_));
        }
        ExpansionTally(place_.length).add(view);
        return row_major_storage(view, view.dtype);
      });
    } catch (const Error& error) {
      if (error.kind() == Failure::io) throw;
      fail(error.kind(), "{}\n  That is the piece of {} at byte {}. Are the files from different saves?",
           error.what(), quote(whole_->name), place_.offset);
    }
  }

  ChunkPlace place_;
  std::shared_ptr<const TensorSpec> whole_;
  Shape shape_;
  mutable std::mutex mutex_;
  mutable StoragePtr opened_;  // set once
};

}  // namespace

Tensor dcp_chunk(ChunkPlace place, std::shared_ptr<const TensorSpec> whole, const Shape& shape) {
  const DType dtype = whole->dtype;
  return {{.dtype = dtype, .shape = shape},
          row_major_strides(shape),
          std::make_shared<ChunkBytes>(std::move(place), std::move(whole), shape)};
}

}  // namespace weightport
