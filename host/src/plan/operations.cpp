// Each operation of docs/plans.md that moves values, or holds them whole, is one struct here and a row of
// `operation_kinds`. Its constructor reads and checks it, `arguments` writes it, and `lower` says where its
// bytes are.
#include "plan/operations.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/checked.hpp"
#include "base/lazy_memory.hpp"
#include "engine/cast.hpp"
#include "engine/gather.hpp"
#include "engine/resize.hpp"

namespace weightport {
namespace {

constexpr std::uint64_t largest_in_memory = std::uint64_t{4} << 30;

bool is_cast_target(DType dtype) { return is_floating(dtype) && element_size(dtype) > 1; }

// Whether a constant can be written in this dtype. Floating-point types round it.
bool holds(DType dtype, double value) {
  if (dtype == DType::f8_e8m0 || is_packed(dtype)) return false;  // the first has no zero
  if (value == 0 || is_cast_target(dtype)) return true;
  if (is_floating(dtype) || dtype == DType::c64 || value != std::trunc(value)) return false;
  if (dtype == DType::boolean) return value == 1;
  // From here on, a double may be the rounding of the whole number that was meant.
  if (std::abs(value) >= 0x1p53) return false;
  const bool is_signed = is_signed_integer(dtype);
  const double end = std::ldexp(1.0, static_cast<int>(8 * element_size(dtype)) - (is_signed ? 1 : 0));
  return value < end && value >= (is_signed ? -end : 0);
}

void check_fits_in_memory(const Expression& step) {
  std::uint64_t bytes = byte_size(step.dtype, step.shape);
  for (const Expression& operand : step.operands) {
    bytes = checked_add(bytes, byte_size(operand.dtype, operand.shape));
  }
  if (bytes > largest_in_memory) {
    fail(Failure::limit, "a step that is computed in memory needs {}; the limit is 4 GiB", size_text(bytes));
  }
}

std::string result_fields(const Expression& node) {
  return text_of(R"("dtype": "{}", "shape": {})", name_of(node.dtype), shape_text(node.shape));
}

void require_whole_blocks(const Expression& node, bool keeps_blocks = true) {
  if (keeps_blocks && has_whole_rows(node.dtype, node.shape)) return;
  fail(Failure::bad_plan, "it would cut through the blocks of {}. Dequantize it first", name_of(node.dtype));
}

// A length along an axis, in what the engine moves.
std::int64_t stored_length(const Expression& node, std::size_t axis, std::int64_t length) {
  return axis + 1 == node.shape.size() ? stored_shape(node.dtype, {length})[0] : length;
}

Mosaic empty_mosaic_of(const Expression& node) {
  return {stored_dtype(node.dtype), stored_shape(node.dtype, node.shape)};
}

// A step that `run` computes in memory when the first of its bytes is needed.
Mosaic computed(const Expression& step, std::function<void(std::span<DenseTensor>, DenseTensor&)> run) {
  auto compute = [&step, run = std::move(run), output = DenseTensor()]() mutable {
    const auto allocate = [](const Expression& node) -> DenseTensor {
      return {node.dtype, node.shape, std::vector<std::byte>(byte_size(node.dtype, node.shape))};
    };
    std::vector<DenseTensor> inputs;
    inputs.reserve(step.operands.size());
    for (const Expression& input : step.operands) {
      gather_range(lower(input), 0, inputs.emplace_back(allocate(input)).bytes);
    }
    output = allocate(step);
    run(inputs, output);
    return output.bytes.data();
  };
  return mosaic_of(step.dtype, step.shape, row_major_strides(step.shape),
                   std::make_shared<LazyMemory>(byte_size(step.dtype, step.shape), compute));
}

struct Slice final : Operation {
  std::size_t axis;
  std::int64_t start;

  Slice(Fields& fields, Expression& node)
      : axis(read_axis(fields, node.shape)), start(fields.integer("start")) {
    const std::int64_t stop = fields.integer("stop");
    if (start < 0 || stop < start || stop > node.shape[axis]) {
      fail(Failure::bad_plan, "the slice {}:{} does not lie within axis {} of {}", start, stop, axis,
           shape_text(node.shape));
    }
    require_whole_blocks(node, axis + 1 < node.shape.size() || has_whole_rows(node.dtype, {start}));
    node.shape = with_length(node.shape, axis, stop - start);
    require_whole_blocks(node);
  }
  std::string_view name() const override { return "slice"; }
  std::string arguments(const Expression& node) const override {
    return text_of(R"("axis": {}, "start": {}, "stop": {})", axis, start, start + node.shape[axis]);
  }
  Mosaic lower(const Expression& node) const override {
    Mosaic result = empty_mosaic_of(node);
    Box box{Shape(node.shape.size()), result.shape};
    box.start[axis] = stored_length(node, axis, start);
    for (const Piece& piece : lower_in_shape(node.operands[0]).pieces) {
      if (std::optional<Piece> clipped = clip(piece, box)) result.pieces.push_back(std::move(*clipped));
    }
    return result;
  }
};

struct Concat final : Operation {
  std::size_t axis = 0;

  Concat(Fields& fields, Expression& node) {
    if (node.operands.empty()) fail(Failure::bad_plan, "concat has no inputs");
    axis = read_axis(fields, node.shape);
    std::uint64_t length = 0;
    for (const Expression& operand : node.operands) {
      Shape others = operand.shape;
      if (axis < others.size()) others[axis] = node.shape[axis];
      if (operand.dtype != node.dtype || others != node.shape) {
        fail(Failure::bad_plan, "{} {} and {} {} cannot be joined on axis {}", name_of(node.dtype),
             shape_text(node.shape), name_of(operand.dtype), shape_text(operand.shape), axis);
      }
      require_whole_blocks(operand);
      length = checked_add(length, operand.shape[axis]);
    }
    node.shape = with_length(node.shape, axis, static_cast<std::int64_t>(length));
  }
  std::string_view name() const override { return "concat"; }
  std::string arguments(const Expression& /*node*/) const override { return text_of(R"("axis": {})", axis); }
  Mosaic lower(const Expression& node) const override {
    Mosaic result = empty_mosaic_of(node);
    std::int64_t start = 0;
    for (const Expression& input : node.operands) {
      for (Piece& piece : lower_in_shape(input).pieces) {
        piece.box.start[axis] += start;
        result.pieces.push_back(std::move(piece));
      }
      start += stored_length(node, axis, input.shape[axis]);
    }
    return result;
  }
};

struct Permute final : Operation {
  Shape axes;

  Permute(Fields& fields, Expression& node) : axes(fields.integers("axes")) {
    Shape all(node.shape.size());
    std::iota(all.begin(), all.end(), 0);
    if (!std::ranges::is_permutation(axes, all)) {
      fail(Failure::bad_plan, "{} is not an order of the axes of {}", shape_text(axes),
           shape_text(node.shape));
    }
    require_whole_blocks(node, !is_packed(node.dtype) || axes.empty() || axes.back() == all.back());
    node.shape = reordered(node.shape);
  }
  Shape reordered(const Shape& values) const {
    Shape result;
    for (const std::int64_t axis : axes) result.push_back(values[axis]);
    return result;
  }
  std::string_view name() const override { return "permute"; }
  std::string arguments(const Expression& /*node*/) const override {
    return R"("axes": )" + shape_text(axes);
  }
  Mosaic lower(const Expression& node) const override {
    Mosaic result = lower_in_shape(node.operands[0]);
    result.shape = reordered(result.shape);
    for (Piece& piece : result.pieces) {
      piece.box = {reordered(piece.box.start), reordered(piece.box.size)};
      piece.strides = reordered(piece.strides);
    }
    return result;
  }
};

struct Reshape final : Operation {
  // The node holds its only argument, so one serves all.
  static std::shared_ptr<const Operation> read(Fields& fields, Expression& node, const Scope& /*scope*/) {
    const Shape shape = fields.integers("shape");
    if (element_count(shape) != element_count(node.shape)) {
      fail(Failure::bad_plan, "{} cannot be reshaped to {}", shape_text(node.shape), shape_text(shape));
    }
    node.shape = shape;
    static const auto operation = std::make_shared<const Reshape>();
    return operation;
  }
  std::string_view name() const override { return "reshape"; }
  std::string arguments(const Expression& node) const override {
    return R"("shape": )" + shape_text(node.shape);
  }
  Mosaic lower(const Expression& node) const override { return weightport::lower(node.operands[0]); }
};

struct Fill final : Operation {
  double value;

  Fill(Fields& fields, Expression& node) : value(fields.number_or("value", 0)) {
    node.dtype = fields.dtype("dtype");
    node.shape = fields.integers("shape");
    if (!holds(node.dtype, value))
      fail(Failure::bad_plan, "{} cannot be filled with {}", name_of(node.dtype), value);
  }
  // One element in its first bytes.
  std::uint64_t bits(DType dtype) const {
    if (!is_cast_target(dtype)) {
      return value < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                       : static_cast<std::uint64_t>(value);
    }
    std::uint64_t element = 0;
    if (cast_values(DType::f64, reinterpret_cast<const std::byte*>(&value), dtype,
                    reinterpret_cast<std::byte*>(&element), 1) == CastOutcome::overflow) {
      fail(Failure::misfit, "the constant {} is too large for {}", value, name_of(dtype));
    }
    return element;
  }
  std::string_view name() const override { return "fill"; }
  std::string arguments(const Expression& node) const override {
    return text_of(R"({}, "value": {})", result_fields(node), json_text(value));
  }
  Mosaic lower(const Expression& node) const override {
    auto element = [constant = bits(node.dtype)] { return reinterpret_cast<const std::byte*>(&constant); };
    return mosaic_of(node.dtype, node.shape, Shape(node.shape.size()),
                     std::make_shared<LazyMemory>(element_size(node.dtype), element));
  }
};

struct Cast final : Operation {
  Cast() = default;
  Cast(Fields& fields, Expression& node) {
    const DType dtype = fields.dtype("dtype");
    if (dtype != node.dtype && !(is_floating(node.dtype) && is_cast_target(dtype))) {
      fail(Failure::bad_plan, "{} cannot be cast to {}", name_of(node.dtype), name_of(dtype));
    }
    node.dtype = dtype;
  }
  std::string_view name() const override { return "cast"; }
  std::string arguments(const Expression& node) const override {
    return text_of(R"("dtype": "{}")", name_of(node.dtype));
  }
  Mosaic lower(const Expression& node) const override {
    return casted(weightport::lower(node.operands[0]), stored_dtype(node.dtype));
  }
};

struct Resize final : Operation {
  Resizing step;

  Resize(Fields& fields, Expression& node) : step{fields.text("mode"), fields.flag_or("antialias", false)} {
    if (step.mode != "bicubic" && step.mode != "bilinear") {
      fail(Failure::bad_plan, "the mode {} is neither bicubic nor bilinear", quote(step.mode));
    }
    const Shape size = fields.integers("size");
    if (node.dtype != DType::f32 || node.shape.size() != 4 || size.size() != 2 || element_count(size) == 0 ||
        element_count(node.shape) == 0) {
      fail(Failure::bad_plan, "resize takes F32 [N, C, H, W] to a size [H, W], not {} {} to {}",
           name_of(node.dtype), shape_text(node.shape), shape_text(size));
    }
    const Json::array_t& scales = fields.list("scales");
    for (std::size_t i = 0; i < scales.size(); ++i) {
      if (scales.size() != 2 || !scales[i].is_number() ||
          std::floor(scales[i].get<double>() * static_cast<double>(node.shape[2 + i])) !=
              static_cast<double>(size[i])) {
        fail(Failure::bad_plan, "'scales' must be two numbers that take {} to the size {}",
             shape_text(node.shape), shape_text(size));
      }
      step.scales.push_back(scales[i].get<double>());
    }
    node.shape = {node.shape[0], node.shape[1], size[0], size[1]};
    check_fits_in_memory(node);
  }
  std::string_view name() const override { return "resize"; }
  std::string arguments(const Expression& node) const override {
    return text_of(R"("size": {}, "mode": "{}", "antialias": {}{})",
                   shape_text(std::span(node.shape).last(2)), step.mode, step.antialias,
                   step.scales.empty() ? "" : R"(, "scales": )" + json_text(step.scales));
  }
  Mosaic lower(const Expression& node) const override {
    return computed(node, [this](auto inputs, DenseTensor& output) { run_resize(step, inputs[0], output); });
  }
  void check_tools() const override { require_compute_helper(); }
};

struct Custom final : Operation {
  std::string step;
  std::string step_arguments;  // JSON
  StepRunner runner;

  Custom(Fields& fields, Expression& node, const Scope& scope)
      : step(fields.text("step")), step_arguments(json_text(fields.object("arguments"))) {
    node.dtype = fields.dtype("dtype");
    node.shape = fields.integers("shape");
    check_fits_in_memory(node);
    if (is_packed(node.dtype) || std::ranges::any_of(node.operands, is_packed, &Expression::dtype))
      fail(Failure::bad_plan, "a custom step takes and gives no packed dtype");
    if (!scope.runner) fail(Failure::bad_plan, "there can be no custom step here");
    runner = scope.runner(fields.text_or("plugin", ""));
  }
  std::string_view name() const override { return "custom"; }
  std::string arguments(const Expression& node) const override {
    return text_of(R"("plugin": {}, "step": {}, "arguments": {}, {})", json_text(runner.plugin),
                   json_text(step), step_arguments, result_fields(node));
  }
  Mosaic lower(const Expression& node) const override {
    return computed(
        node, [this](auto inputs, DenseTensor& output) { runner.run(step, step_arguments, inputs, output); });
  }
};

constexpr std::array operation_kinds{
    OperationKind{"slice", Operands::one, read_as<Slice>},
    OperationKind{"concat", Operands::list, read_as<Concat>},
    OperationKind{"permute", Operands::one, read_as<Permute>},
    OperationKind{"reshape", Operands::one, Reshape::read},
    OperationKind{"fill", Operands::none, read_as<Fill>},
    OperationKind{"cast", Operands::one, read_as<Cast>},
    OperationKind{"resize", Operands::one, read_as<Resize>},
    OperationKind{"custom", Operands::list, read_as<Custom>},
};

}  // namespace

const OperationKind& operation_named(std::string_view name) {
  for (const auto kinds : {std::span<const OperationKind>(operation_kinds), computing_operations()}) {
    if (const auto found = std::ranges::find(kinds, name, &OperationKind::name); found != kinds.end())
      return *found;
  }
  fail(Failure::bad_plan, "unknown op {}", quote(name));
}

Expression read_operation(const OperationKind& kind, Fields& fields, std::vector<Expression> operands,
                          const Scope& scope) {
  Expression node;
  if (!operands.empty()) {
    node.dtype = operands.front().dtype;
    node.shape = operands.front().shape;
    node.operands = Shared(std::move(operands));
  }
  node.operation = kind.read(fields, node, scope);
  byte_size(node.dtype, node.shape);  // refuses a shape that overflows
  return node;
}

std::size_t read_axis(Fields& fields, const Shape& shape) {
  const std::int64_t axis = fields.integer("axis");
  if (axis < 0 || axis >= std::ssize(shape)) {
    fail(Failure::bad_plan, "the shape {} has no axis {}", shape_text(shape), axis);
  }
  return static_cast<std::size_t>(axis);
}

Shape with_length(Shape shape, std::size_t axis, std::int64_t length) {
  shape[axis] = length;
  return shape;
}

Expression cast_expression(Expression value, DType dtype) {
  static const auto operation = std::make_shared<const Cast>();
  Expression cast{.operation = operation, .dtype = dtype, .shape = value.shape};
  cast.operands.edit().push_back(std::move(value));
  return cast;
}

bool is_cast(const Expression& value) { return value.operation && value.operation->name() == "cast"; }

}  // namespace weightport
