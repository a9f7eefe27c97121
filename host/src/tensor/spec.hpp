// TensorInfo as the host keeps it: in three words, so that each stage can have a copy for every tensor.
#pragma once

#include <compare>
#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tensor/dtype.hpp"
#include "tensor/shared.hpp"

namespace weightport {

class SharedName : public Shared<std::string> {
 public:
  SharedName() = default;
  SharedName(std::string text) : Shared(std::move(text)) {}
  SharedName(const char* text) : Shared(text) {}
  SharedName(std::string_view text) : Shared(std::string(text)) {}

  operator std::string_view() const { return **this; }

  bool starts_with(std::string_view start) const { return (**this).starts_with(start); }
  bool ends_with(std::string_view end) const { return (**this).ends_with(end); }
  std::size_t find(char letter) const { return (**this).find(letter); }
  std::size_t rfind(char letter) const { return (**this).rfind(letter); }
  std::string substr(std::size_t start, std::size_t count = std::string::npos) const {
    return (**this).substr(start, count);
  }

  friend std::string operator+(const SharedName& name, std::string_view end) {
    return std::string(*name).append(end);
  }
  friend std::string operator+(std::string start, const SharedName& name) { return start += *name; }

  template <std::convertible_to<std::string_view> Text>
  bool operator==(const Text& other) const {
    return std::string_view(**this) == std::string_view(other);
  }
  template <std::convertible_to<std::string_view> Text>
  std::strong_ordering operator<=>(const Text& other) const {
    return std::string_view(**this) <=> std::string_view(other);
  }
};

// A model has few shapes, so one that a thread has lately made is not made again.
class SharedShape : public Shared<Shape> {
 public:
  SharedShape() = default;
  SharedShape(const Shape& shape);
  SharedShape(std::initializer_list<std::int64_t> shape) : SharedShape(Shape(shape)) {}

  bool operator==(const SharedShape& other) const { return **this == *other; }
  bool operator==(const Shape& other) const { return **this == other; }
};

struct TensorSpec {
  SharedName name;
  DType dtype = DType::f32;
  SharedShape shape;

  bool operator==(const TensorSpec&) const = default;
};

inline TensorInfo info_of(const TensorSpec& spec) { return {spec.name, spec.dtype, spec.shape}; }
inline TensorSpec spec_of(TensorInfo info) { return {std::move(info.name), info.dtype, info.shape}; }

inline std::uint64_t byte_size(const TensorSpec& spec) { return byte_size(spec.dtype, spec.shape); }

}  // namespace weightport

// So that std::ranges can look for any text among names.
template <template <class> class First, template <class> class Second>
struct std::basic_common_reference<weightport::SharedName, std::string, First, Second> {
  using type = std::string_view;
};
template <template <class> class First, template <class> class Second>
struct std::basic_common_reference<std::string, weightport::SharedName, First, Second> {
  using type = std::string_view;
};
