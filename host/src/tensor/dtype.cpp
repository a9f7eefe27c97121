#include "tensor/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/checked.hpp"
#include "base/text.hpp"

namespace weightport {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are little-endian in memory and on disk");

enum class Numbers : char { floating, complex, signed_whole, unsigned_whole };

struct Traits {
  std::string_view name;
  std::size_t size;
  Numbers numbers;
};

// In the order of the enumeration.
constexpr std::array<Traits, 19> traits{{
    {"F64", 8, Numbers::floating},         {"F32", 4, Numbers::floating},
    {"F16", 2, Numbers::floating},         {"BF16", 2, Numbers::floating},
    {"F8_E4M3", 1, Numbers::floating},     {"F8_E5M2", 1, Numbers::floating},
    {"C64", 8, Numbers::complex},          {"I64", 8, Numbers::signed_whole},
    {"I32", 4, Numbers::signed_whole},     {"I16", 2, Numbers::signed_whole},
    {"I8", 1, Numbers::signed_whole},      {"U64", 8, Numbers::unsigned_whole},
    {"U32", 4, Numbers::unsigned_whole},   {"U16", 2, Numbers::unsigned_whole},
    {"U8", 1, Numbers::unsigned_whole},    {"BOOL", 1, Numbers::unsigned_whole},
    {"F8_E4M3FNUZ", 1, Numbers::floating}, {"F8_E5M2FNUZ", 1, Numbers::floating},
    {"F8_E8M0", 1, Numbers::floating},
}};

const Traits& traits_of(DType dtype) { return traits.at(static_cast<std::size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

std::optional<DType> find_dtype(std::string_view name) {
  const auto matches = [](char given, char upper) {
    return given == upper || (upper >= 'A' && upper <= 'Z' && given == upper - 'A' + 'a');
  };
  for (std::size_t i = 0; i < traits.size(); ++i) {
    if (std::ranges::equal(name, traits.at(i).name, matches)) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::size_t element_size(DType dtype) { return traits_of(dtype).size; }

bool is_floating(DType dtype) { return traits_of(dtype).numbers == Numbers::floating; }

bool is_float8(DType dtype) { return is_floating(dtype) && element_size(dtype) == 1; }

bool is_signed_integer(DType dtype) { return traits_of(dtype).numbers == Numbers::signed_whole; }

std::uint64_t element_count(const Shape& shape) {
  if (shape.size() > highest_rank) {
    fail(Failure::limit, "a tensor has {} axes; the limit is {}", shape.size(), highest_rank);
  }
  std::uint64_t count = 1;
  bool empty = false;
  for (const std::int64_t length : shape) {
    if (length < 0) fail(Failure::damaged, "the shape {} has a negative axis", shape_text(shape));
    empty = empty || length == 0;
    count = checked_multiply(count, std::max<std::int64_t>(length, 1));
  }
  return empty ? 0 : count;
}

std::uint64_t byte_size(DType dtype, const Shape& shape) {
  return checked_multiply(element_count(shape), element_size(dtype));
}

Shape row_major_strides(const Shape& shape) {
  element_count(shape);  // refuses a shape whose strides would overflow
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace weightport
