#include "formats/pickle/numpy_arrays.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/decoded.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/pickle/objects.hpp"

namespace weightport {
namespace {

// UTF-8 text whose code points are the bytes.
class Latin1Decoder final : public Decoder {
 public:
  explicit Latin1Decoder(const StoragePtr& text) : cursor_(text) {}

  void decode(std::span<std::byte> out) override {
    // A byte takes at least one unit, so a piece of as many units as are missing is never too long.
    for (std::size_t filled = 0; filled < out.size();) {
      const std::size_t count = std::min<std::uint64_t>({out.size() - filled, cursor_.remaining(), 1U << 15});
      if (count == 0) fail_text();
      for (const char next : cursor_.take(count)) {
        const auto unit = static_cast<std::uint8_t>(next);
        if (lead_ != 0) {
          if ((unit & 0xc0) != 0x80) fail_text();
          out[filled++] = static_cast<std::byte>(std::exchange(lead_, 0) << 6 | (unit & 0x3f));
        } else if (unit < 0x80) {
          out[filled++] = static_cast<std::byte>(unit);
        } else if (unit == 0xc2 || unit == 0xc3) {
          lead_ = unit & 3;
        } else {
          fail_text();
        }
      }
    }
  }

  void finish() override {
    if (cursor_.remaining() != 0) fail_text();
  }

 private:
  [[noreturn]] static void fail_text() {
    fail(Failure::damaged, "an array's bytes are damaged: they are not Latin-1 text of the array's size");
  }

  Cursor cursor_;
  unsigned lead_ = 0;
};

std::uint64_t count_code_points(const StoragePtr& text) {
  std::uint64_t count = 0;
  for (Cursor cursor(text); cursor.remaining() > 0;) {
    count += std::ranges::count_if(cursor.take(std::min<std::uint64_t>(cursor.remaining(), 1U << 16)),
                                   [](char unit) { return (unit & 0xc0) != 0x80; });
  }
  return count;
}

// The fields that NumPy's three constructors have in different places.
struct ArrayFields {
  Value dtype;
  std::optional<Value> shape;  // a scalar has none
  Value bytes;
  Order order = Order::row_major;
  Value axes;  // a permutation to apply afterwards, or None
};

// The modules have moved between versions of NumPy; the names have not.
std::string_view numpy_name(const Node& node) {
  const std::string_view name = node.callable.global();
  return name.starts_with("numpy.") ? unqualified(name) : "";
}

std::optional<ArrayFields> fields_of(const Node& node) {
  const std::string_view name = numpy_name(node);
  const Value given = node.arguments;
  const auto order = [](bool fortran) { return fortran ? Order::column_major : Order::row_major; };
  if (name == "scalar") return ArrayFields{.dtype = given[0], .bytes = given[1]};
  if (name == "_frombuffer") {
    return ArrayFields{.dtype = given[1],
                       .shape = given[2],
                       .bytes = given[0],
                       .order = order(given[3].text() == "F"),
                       .axes = given[3].text() == "K" ? given[4] : Value()};
  }
  if (name == "_reconstruct" && !node.state.is_none()) {
    const Value state = node.state;
    return ArrayFields{
        .dtype = state[2], .shape = state[1], .bytes = state[4], .order = order(state[3].is_true())};
  }
  return std::nullopt;
}

// Types from outside NumPy, such as bfloat16, are given by class and not by code.
DType dtype_of(const Node& dtype) {
  const Value type = dtype.arguments[0];
  if (type.type() == Value::Type::global)
    return require_dtype_by(&DTypeSpelling::name, unqualified(type.global()));
  return require_dtype_by(&DTypeSpelling::numpy_code, type.text());
}

Tensor permuted(Tensor tensor, const Shape& axes) {
  const Tensor stored = tensor;
  Shape sorted = axes;
  std::ranges::sort(sorted);
  for (std::size_t axis = 0; axis < std::max(axes.size(), stored.shape.size()); ++axis) {
    if (axes.size() != stored.shape.size() || sorted[axis] != static_cast<std::int64_t>(axis)) {
      fail(Failure::damaged, "{} is no order of the axes of {}", shape_text(axes), shape_text(stored.shape));
    }
  }
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    tensor.shape.edit()[axis] = stored.shape[axes[axis]];
    tensor.strides.edit()[axis] = stored.strides[axes[axis]];
  }
  return tensor;
}

}  // namespace

bool is_array_of_numbers(const Node& node) {
  const auto fields = fields_of(node);
  const Node* dtype = fields ? fields->dtype.node() : nullptr;
  if (dtype == nullptr || numpy_name(*dtype) != "dtype") return false;
  const bool has_named_fields = !dtype->state[3].is_none();
  return !has_named_fields && !is_code_of_non_numbers(dtype->arguments[0].text());
}

Tensor numpy_tensor(const Node& array, const std::string& file_name) {
  const auto fields = fields_of(array);
  if (!fields || !is_array_of_numbers(array)) fail(Failure::damaged, "it is not an array of numbers");
  const Node& description = *fields->dtype.node();
  const DType dtype = dtype_of(description);
  Shape shape = fields->shape ? integers_of(*fields->shape, "shape") : Shape();
  StoragePtr bytes = pickled_bytes(fields->bytes, byte_size(dtype, shape), file_name);

  Tensor tensor = dense_tensor(dtype, shape, std::move(bytes), fields->order);
  if (description.state[1].text() == ">") tensor.storage = byte_swapped(tensor.storage, dtype);
  return fields->axes.is_none() ? tensor : permuted(tensor, integers_of(fields->axes, "order of axes"));
}

StoragePtr pickled_bytes(Value bytes, std::optional<std::uint64_t> size, const std::string& file_name) {
  if (StoragePtr raw = Graph::bytes_of(bytes)) return raw;
  const Node* call = bytes.node();
  const bool is_encoded =
      call != nullptr && call->callable.global() == "_codecs.encode" && call->arguments[1].text() == "latin1";
  const StoragePtr text = is_encoded ? Graph::bytes_of(call->arguments[0]) : nullptr;
  if (!text) fail(Failure::damaged, "its data is not bytes");
  if (size && (*size > text->size() || 2 * *size < text->size())) {
    fail(Failure::damaged, "it takes {} bytes, which its {} bytes of text cannot hold", *size, text->size());
  }
  return decoded(
      text, size ? *size : count_code_points(text),
      [](const StoragePtr& encoded) { return std::make_unique<Latin1Decoder>(encoded); }, file_name);
}

}  // namespace weightport
