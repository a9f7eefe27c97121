#include "engine/mosaic.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/lazy_memory.hpp"
#include "engine/cast.hpp"
#include "engine/gather.hpp"
#include "engine/resize.hpp"

namespace weightport {
namespace {

// A mosaic's row-major bytes, to view in a shape that its own strides cannot take.
class MosaicStorage final : public Storage {
 public:
  explicit MosaicStorage(Mosaic mosaic) : mosaic_(std::move(mosaic)) {}
  std::uint64_t size() const override { return byte_size(mosaic_.dtype, mosaic_.shape); }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    gather_range(mosaic_, offset, out);
  }

 private:
  Mosaic mosaic_;
};

// `piece` lacks its box and dtype.
Mosaic one_piece(const Expression& node, Piece piece) {
  Mosaic mosaic{node.dtype, node.shape};
  piece.box = {Shape(node.shape.size()), node.shape};
  if (piece.dtypes.empty()) piece.dtypes = {node.dtype};
  mosaic.pieces.push_back(std::move(piece));
  return mosaic;
}

// The strides with which a view takes another shape, if each new axis lies within a run of old ones that
// steps evenly.
std::optional<Shape> strides_for(const Piece& piece, const Shape& shape) {
  Shape strides(shape.size());
  std::size_t old_axis = piece.box.size.size();
  std::int64_t left = 1;  // in the current run
  std::int64_t stride = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      if (old_axis-- == 0) return std::nullopt;
      if (piece.box.size[old_axis] == 1) continue;
      if (left == 1) stride = piece.strides[old_axis];
      if (piece.strides[old_axis] != stride * left) return std::nullopt;
      left *= piece.box.size[old_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

Shape reordered(const Shape& values, const Shape& axes) {
  Shape result;
  for (const std::int64_t axis : axes) result.push_back(values[axis]);
  return result;
}

Mosaic cast_to(Mosaic mosaic, DType dtype) {
  if (mosaic.dtype == dtype) return mosaic;
  mosaic.dtype = dtype;
  for (Piece& piece : mosaic.pieces) piece.dtypes.push_back(dtype);
  return mosaic;
}

// One element in its first bytes.
std::uint64_t constant_bits(DType dtype, double value) {
  if (!is_floating(dtype) || element_size(dtype) == 1) {
    return value < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                     : static_cast<std::uint64_t>(value);
  }
  std::uint64_t bits = 0;
  if (!cast_values(DType::f64, reinterpret_cast<const std::byte*>(&value), dtype,
                   reinterpret_cast<std::byte*>(&bits), 1)) {
    fail(Failure::misfit, "the constant {} is too large for {}", value, name_of(dtype));
  }
  return bits;
}

DenseTensor allocate(const Expression& node) {
  return {node.dtype, node.shape, std::vector<std::byte>(byte_size(node.dtype, node.shape))};
}

Mosaic lower_in_shape(const Expression& node, const CustomRunner& custom);

struct Lowering {
  const Expression& node;
  const CustomRunner& custom;

  Mosaic operand() const { return lower_in_shape(node.operands[0], custom); }

  // A step that `run` computes in memory when the first of its bytes is needed.
  Mosaic computed(std::function<void(std::span<DenseTensor>, DenseTensor&)> run) const {
    auto compute = [&step = node, &runner = custom, run = std::move(run), output = DenseTensor()]() mutable {
      std::vector<DenseTensor> inputs;
      for (const Expression& input : step.operands) {
        gather_range(lower(input, runner), 0, inputs.emplace_back(allocate(input)).bytes);
      }
      output = allocate(step);
      run(inputs, output);
      return output.bytes.data();
    };
    return one_piece(node,
                     {.strides = row_major_strides(node.shape),
                      .storage = std::make_shared<LazyMemory>(byte_size(node.dtype, node.shape), compute)});
  }

  Mosaic operator()(const op::Source& source) const {
    const Tensor& tensor = *source.tensor;
    Shape strides = tensor.strides;
    // An axis of length 1 may have any stride, even one that overflows when it is multiplied.
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (tensor.shape[axis] == 1) strides[axis] = 0;
    }
    return one_piece(node, {.strides = std::move(strides),
                            .storage = tensor.storage,
                            .offset = tensor.offset,
                            .name = tensor.name});
  }

  Mosaic operator()(const op::Slice& slice) const {
    Box box{Shape(node.shape.size()), node.shape};
    box.start[slice.axis] = slice.start;
    Mosaic result{node.dtype, node.shape};
    for (const Piece& piece : operand().pieces) {
      if (std::optional<Piece> clipped = clip(piece, box)) result.pieces.push_back(std::move(*clipped));
    }
    return result;
  }

  Mosaic operator()(const op::Concat& concat) const {
    Mosaic result{node.dtype, node.shape};
    std::int64_t start = 0;
    for (const Expression& input : node.operands) {
      for (Piece& piece : lower_in_shape(input, custom).pieces) {
        piece.box.start[concat.axis] += start;
        result.pieces.push_back(std::move(piece));
      }
      start += input.shape[concat.axis];
    }
    return result;
  }

  Mosaic operator()(const op::Permute& permute) const {
    Mosaic result = operand();
    result.shape = node.shape;
    for (Piece& piece : result.pieces) {
      piece.box = {reordered(piece.box.start, permute.axes), reordered(piece.box.size, permute.axes)};
      piece.strides = reordered(piece.strides, permute.axes);
    }
    return result;
  }

  Mosaic operator()(const op::Reshape& /*reshape*/) const {
    Mosaic inner = lower(node.operands[0], custom);
    if (inner.shape == node.shape) return inner;
    Piece piece = inner.pieces.front();
    if (const auto strides = inner.pieces.size() == 1 ? strides_for(piece, node.shape) : std::nullopt) {
      piece.strides = *strides;
      return one_piece(node, std::move(piece));
    }
    return one_piece(node, {.strides = row_major_strides(node.shape),
                            .storage = std::make_shared<MosaicStorage>(std::move(inner)),
                            .name = piece.name});
  }

  Mosaic operator()(const op::Fill& fill) const {
    auto element = [bits = constant_bits(node.dtype, fill.value)] {
      return reinterpret_cast<const std::byte*>(&bits);
    };
    return one_piece(node, {.strides = Shape(node.shape.size()),
                            .storage = std::make_shared<LazyMemory>(element_size(node.dtype), element)});
  }

  Mosaic operator()(const op::Cast& /*cast*/) const { return cast_to(operand(), node.dtype); }

  Mosaic operator()(const op::Resize& resize) const {
    return computed([&resize](std::span<DenseTensor> inputs, DenseTensor& output) {
      run_resize(resize, inputs[0], output);
    });
  }

  Mosaic operator()(const op::Custom& step) const {
    return computed([&step, &runner = custom](std::span<DenseTensor> inputs, DenseTensor& output) {
      runner(step, inputs, output);
    });
  }
};

Mosaic lower_in_shape(const Expression& node, const CustomRunner& custom) {
  if (element_count(node.shape) == 0) return {node.dtype, node.shape};
  return std::visit(Lowering{node, custom}, node.operation);
}

}  // namespace

Mosaic lower(const Expression& expression, const CustomRunner& custom) {
  // An outermost reshape moves no byte.
  if (std::holds_alternative<op::Reshape>(expression.operation)) return lower(expression.operands[0], custom);
  if (std::holds_alternative<op::Cast>(expression.operation)) {
    return cast_to(lower(expression.operands[0], custom), expression.dtype);
  }
  return lower_in_shape(expression, custom);
}

std::optional<Piece> clip(const Piece& piece, const Box& box) {
  const auto end_of = [](const Box& of, std::size_t axis) { return of.start[axis] + of.size[axis]; };
  for (std::size_t axis = 0; axis < box.size.size(); ++axis) {
    if (piece.box.start[axis] >= end_of(box, axis) || box.start[axis] >= end_of(piece.box, axis)) {
      return std::nullopt;
    }
  }
  Piece clipped = piece;
  for (std::size_t axis = 0; axis < box.size.size(); ++axis) {
    const std::int64_t start = std::max(piece.box.start[axis], box.start[axis]);
    clipped.box.start[axis] = start - box.start[axis];
    clipped.box.size[axis] = std::min(end_of(piece.box, axis), end_of(box, axis)) - start;
    clipped.offset += (start - piece.box.start[axis]) * piece.strides[axis] * element_size(piece.dtypes.front());
  }
  return clipped;
}

}  // namespace weightport
