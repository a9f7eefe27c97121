#pragma once

#include <weightport/plugin.h>

#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <weightport/sdk/input.hpp>

namespace weightport::sdk {

// One `custom` step of a plan, with its operands' values. Valid during one call.
// Elements are row-major, and are taken as float, double or an integer type that matches the dtype. For the
// 16-bit floats, cast the operands to F32 in the plan, and the result back.
class Step {
 public:
  Step(const weightport_call& call, std::span<const DLTensor> inputs, const DLTensor& output);

  std::string name() const { return context_.at("step").get<std::string>(); }
  const Json& arguments() const { return member(context_, "arguments"); }

  size_t input_count() const { return inputs_.size(); }
  Shape input_shape(size_t index) const { return shape_of(operand(index)); }
  Shape output_shape() const { return shape_of(output_); }

  template <class Element>
  std::span<const Element> input(size_t index) const {
    return elements_of<Element>(operand(index));
  }

  template <class Element>
  std::span<Element> output() const {
    return elements_of<Element>(output_);
  }

 private:
  static Shape shape_of(const DLTensor& tensor) { return Shape(tensor.shape, tensor.shape + tensor.ndim); }

  const DLTensor& operand(size_t index) const;

  template <class Element>
  std::span<Element> elements_of(const DLTensor& tensor) const {
    static_assert(std::is_arithmetic_v<Element>);
    const DLDataTypeCode code = std::is_floating_point_v<Element> ? kDLFloat
                                : std::is_signed_v<Element>       ? kDLInt
                                                                  : kDLUInt;
    if (tensor.dtype.code != code || tensor.dtype.bits != sizeof(Element) * 8) {
      refuse("the step ", quote(name()), " was given a dtype that it does not compute with");
    }
    void* first = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
    return {static_cast<Element*>(first), static_cast<size_t>(detail::element_count(shape_of(tensor)))};
  }

  Json context_;
  std::span<const DLTensor> inputs_;
  const DLTensor& output_;
};

}  // namespace weightport::sdk
