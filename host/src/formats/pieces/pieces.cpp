#include "formats/pieces/pieces.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "engine/computation.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/pieces/box_tree.hpp"

namespace weightport {
namespace {

struct IndexedMosaic {
  Mosaic mosaic;
  BoxTree tree;

  void fill(const Box& box, std::byte* out, Scratch& scratch) const {
    Mosaic near{mosaic.dtype, mosaic.shape};
    for (const std::size_t number : tree.boxes_in(box)) near.pieces.push_back(mosaic.pieces[number]);
    const bool found_nan = scratch.cast_found_nan;
    gather_box(near, box, out, scratch);
    scratch.cast_found_nan = found_nan;  // a reader's own widening is no cast that the user asked for
  }
};

// The engine fills a box of it straight from the pieces.
class PiecedStorage final : public Computation {
 public:
  explicit PiecedStorage(const std::shared_ptr<const IndexedMosaic>& pieces)
      : Computation(
            pieces->mosaic.dtype, pieces->mosaic.shape,
            [pieces](const Box& box, std::byte* out, Scratch& scratch) { pieces->fill(box, out, scratch); }),
        pieces_(pieces) {}

  void check(const std::function<void()>& on_progress) const override {
    for (const Piece& piece : pieces_->mosaic.pieces) piece.storage->check(on_progress);
  }

 private:
  std::shared_ptr<const IndexedMosaic> pieces_;
};

StoragePtr pieced_storage(DType dtype, const Shape& shape, const std::vector<TensorPiece>& pieces,
                          BoxTree tree) {
  Mosaic mosaic{dtype, shape};
  mosaic.pieces.reserve(pieces.size());
  for (const auto& [start, view] : pieces) {
    Piece& piece = mosaic.pieces.emplace_back(std::move(casted(mosaic_of(view), dtype).pieces.front()));
    piece.box.start = start;
    piece.name = {};  // the view does not outlive it
  }
  return std::make_shared<PiecedStorage>(
      std::make_shared<const IndexedMosaic>(IndexedMosaic{std::move(mosaic), std::move(tree)}));
}

bool has_strides(const Tensor& view, const Shape& strides) {
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

bool is_row_major(const Tensor& view) { return has_strides(view, row_major_strides(view.shape)); }

void require_fit(DType dtype, const Shape& shape, const TensorPiece& piece) {
  const auto& [start, view] = piece;
  bool fits = view.dtype == dtype && start.size() == shape.size() && view.shape.size() == shape.size();
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = lies_within(start[axis], view.shape[axis], shape[axis]);
  }
  if (fits) return;
  fail(Failure::damaged, "its piece at {}, {} {}, does not fit in {} {}", shape_text(start),
       name_of(view.dtype), shape_text(view.shape), name_of(dtype), shape_text(shape));
}

}  // namespace

Tensor tensor_of_pieces(DType dtype, const Shape& shape, std::vector<TensorPiece> pieces) {
  const bool is_empty = byte_size(dtype, shape) == 0;
  Tensor whole{{.dtype = dtype, .shape = shape}, row_major_strides(shape)};
  std::erase_if(pieces, [](const TensorPiece& piece) { return element_count(piece.view.shape) == 0; });
  std::ranges::sort(pieces, {}, &TensorPiece::start);
  std::vector<Box> boxes;
  boxes.reserve(pieces.size());
  for (const TensorPiece& piece : pieces) {
    require_fit(dtype, shape, piece);
    boxes.push_back({piece.start, piece.view.shape});
  }
  if (is_empty) {
    whole.storage = joined({});
    return whole;
  }
  BoxTree tree(shape, boxes);
  // Most checkpoints cut the first axis alone. The pieces' bytes then only follow one another.
  const auto is_one_run = [&](const TensorPiece& piece) {
    return is_row_major(piece.view) && has_strides(piece.view, whole.strides);
  };
  if (!std::ranges::all_of(pieces, is_one_run)) {
    whole.storage = pieced_storage(dtype, shape, pieces, std::move(tree));
    return whole;
  }
  std::vector<StoragePtr> runs;
  runs.reserve(pieces.size());
  for (const TensorPiece& piece : pieces) runs.push_back(row_major_storage(piece.view, dtype));
  whole.storage = joined(std::move(runs));
  return whole;
}

StoragePtr row_major_storage(const Tensor& view, DType dtype) {
  if (element_count(view.shape) == 0) return joined({});
  if (view.dtype == dtype && is_row_major(view)) return range_of(view.storage, view.offset, byte_size(view));
  const Box all{Shape(view.shape.size()), view.shape};
  return pieced_storage(dtype, view.shape, {{all.start, view}}, BoxTree(view.shape, {&all, 1}));
}

}  // namespace weightport
