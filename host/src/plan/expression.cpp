#include "plan/expression.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/checked.hpp"
#include "base/fields.hpp"

namespace weightport {
namespace {

constexpr int deepest_expression = 64;
constexpr std::uint64_t largest_in_memory = std::uint64_t{4} << 30;

bool is_cast_target(DType dtype) { return is_floating(dtype) && element_size(dtype) > 1; }

// Whether a constant can be written in this dtype. Floating-point types round it.
bool holds(DType dtype, double value) {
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

// Reads one JSON object as an operation. There is a member for each, named after it.
class OperationParser {
 public:
  OperationParser(const Json& json, const TensorIndex& inputs, UnknownFields unknown, int depth)
      : fields_(json, Failure::bad_plan), inputs_(inputs), unknown_(unknown), depth_(depth) {}

  Expression parse() && {
    using Entry = std::pair<std::string_view, void (OperationParser::*)()>;
    static constexpr std::array<Entry, 9> operations{{
        {"source", &OperationParser::source},
        {"slice", &OperationParser::slice},
        {"concat", &OperationParser::concat},
        {"permute", &OperationParser::permute},
        {"reshape", &OperationParser::reshape},
        {"fill", &OperationParser::fill},
        {"cast", &OperationParser::cast},
        {"resize", &OperationParser::resize},
        {"custom", &OperationParser::custom},
    }};
    if (depth_ > deepest_expression) {
      fail(Failure::limit, "expressions are nested more than {} deep", deepest_expression);
    }
    const std::string name = fields_.text("op");
    const auto* const found = std::ranges::find(operations, name, &Entry::first);
    if (found == operations.end()) fail(Failure::bad_plan, "unknown op {}", quote(name));
    (this->*found->second)();
    if (unknown_ == UnknownFields::refuse) fields_.refuse_unknown();
    byte_size(result_.dtype, result_.shape);  // refuses a shape that overflows
    return std::move(result_);
  }

 private:
  // The result starts with the first operand's dtype and shape.
  void add_operand(const Json& json) {
    result_.operands.push_back(OperationParser(json, inputs_, unknown_, depth_ + 1).parse());
    if (result_.operands.size() > 1) return;
    result_.dtype = result_.operands[0].dtype;
    result_.shape = result_.operands[0].shape;
  }

  std::size_t axis() {
    const std::int64_t axis = fields_.integer("axis");
    if (axis < 0 || axis >= std::ssize(result_.shape)) {
      fail(Failure::bad_plan, "the shape {} has no axis {}", shape_text(result_.shape), axis);
    }
    return static_cast<std::size_t>(axis);
  }

  void source() {
    const std::string name = fields_.text("name");
    const Tensor* tensor = inputs_.find(name);
    if (tensor == nullptr) fail(Failure::bad_plan, "the input has no tensor {}", quote(name));
    result_ = source_of(*tensor);
  }

  void slice() {
    add_operand(fields_.require("of"));
    const op::Slice slice{.axis = axis(), .start = fields_.integer("start")};
    const std::int64_t stop = fields_.integer("stop");
    if (slice.start < 0 || stop < slice.start || stop > result_.shape[slice.axis]) {
      fail(Failure::bad_plan, "the slice {}:{} does not lie within axis {} of {}", slice.start, stop,
           slice.axis, shape_text(result_.shape));
    }
    result_.shape[slice.axis] = stop - slice.start;
    result_.operation = slice;
  }

  void concat() {
    for (const Json& input : fields_.list("inputs")) add_operand(input);
    if (result_.operands.empty()) fail(Failure::bad_plan, "concat has no inputs");
    const std::size_t along = axis();
    std::uint64_t length = 0;
    for (const Expression& operand : result_.operands) {
      Shape others = operand.shape;
      if (along < others.size()) others[along] = result_.shape[along];
      if (operand.dtype != result_.dtype || others != result_.shape) {
        fail(Failure::bad_plan, "{} {} and {} {} cannot be joined on axis {}", name_of(result_.dtype),
             shape_text(result_.shape), name_of(operand.dtype), shape_text(operand.shape), along);
      }
      length = checked_add(length, operand.shape[along]);
    }
    result_.shape[along] = static_cast<std::int64_t>(length);
    result_.operation = op::Concat{along};
  }

  void permute() {
    add_operand(fields_.require("of"));
    const Shape axes = fields_.integers("axes");
    Shape all(result_.shape.size());
    std::iota(all.begin(), all.end(), 0);
    if (!std::ranges::is_permutation(axes, all)) {
      fail(Failure::bad_plan, "{} is not an order of the axes of {}", shape_text(axes),
           shape_text(result_.shape));
    }
    for (std::size_t i = 0; i < axes.size(); ++i) result_.shape[i] = result_.operands[0].shape[axes[i]];
    result_.operation = op::Permute{axes};
  }

  void reshape() {
    add_operand(fields_.require("of"));
    const Shape shape = fields_.integers("shape");
    if (element_count(shape) != element_count(result_.shape)) {
      fail(Failure::bad_plan, "{} cannot be reshaped to {}", shape_text(result_.shape), shape_text(shape));
    }
    result_.shape = shape;
    result_.operation = op::Reshape{};
  }

  void fill() {
    const double value = fields_.number_or("value", 0);
    result_ = {op::Fill{value}, fields_.dtype("dtype"), fields_.integers("shape")};
    if (!holds(result_.dtype, value)) {
      fail(Failure::bad_plan, "{} cannot be filled with {}", name_of(result_.dtype), value);
    }
  }

  void cast() {
    add_operand(fields_.require("of"));
    const DType dtype = fields_.dtype("dtype");
    if (dtype != result_.dtype && !(is_floating(result_.dtype) && is_cast_target(dtype))) {
      fail(Failure::bad_plan, "{} cannot be cast to {}", name_of(result_.dtype), name_of(dtype));
    }
    result_.dtype = dtype;
    result_.operation = op::Cast{};
  }

  void resize() {
    add_operand(fields_.require("of"));
    op::Resize resize{.mode = fields_.text("mode"), .antialias = fields_.flag_or("antialias", false)};
    if (resize.mode != "bicubic" && resize.mode != "bilinear") {
      fail(Failure::bad_plan, "the mode {} is neither bicubic nor bilinear", quote(resize.mode));
    }
    const Shape size = fields_.integers("size");
    if (result_.dtype != DType::f32 || result_.shape.size() != 4 || size.size() != 2 ||
        element_count(size) == 0 || element_count(result_.shape) == 0) {
      fail(Failure::bad_plan, "resize takes F32 [N, C, H, W] to a size [H, W], not {} {} to {}",
           name_of(result_.dtype), shape_text(result_.shape), shape_text(size));
    }
    const Json::array_t& scales = fields_.list("scales");
    for (std::size_t i = 0; i < scales.size(); ++i) {
      if (scales.size() != 2 || !scales[i].is_number() ||
          std::floor(scales[i].get<double>() * static_cast<double>(result_.shape[2 + i])) !=
              static_cast<double>(size[i])) {
        fail(Failure::bad_plan, "'scales' must be two numbers that take {} to the size {}",
             shape_text(result_.shape), shape_text(size));
      }
      resize.scales.push_back(scales[i].get<double>());
    }
    std::ranges::copy(size, result_.shape.begin() + 2);
    result_.operation = std::move(resize);
    check_fits_in_memory(result_);
  }

  void custom() {
    for (const Json& input : fields_.list("inputs")) add_operand(input);
    result_.dtype = fields_.dtype("dtype");
    result_.shape = fields_.integers("shape");
    result_.operation = op::Custom{fields_.text("step"), json_text(fields_.object("arguments"))};
    check_fits_in_memory(result_);
  }

  Fields fields_;
  const TensorIndex& inputs_;
  UnknownFields unknown_;
  int depth_;
  Expression result_;
};

}  // namespace

Expression parse_expression(const Json& json, const TensorIndex& inputs, UnknownFields unknown) {
  return OperationParser(json, inputs, unknown, 1).parse();
}

}  // namespace weightport
