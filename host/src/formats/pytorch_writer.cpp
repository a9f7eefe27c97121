#include "formats/pytorch_writer.hpp"

#include <bit>
#include <map>

#include "base/error.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/framing.hpp"
#include "formats/pickle/opcodes.hpp"
#include "formats/zip/layout.hpp"

namespace weightport {
namespace {

// Protocol 2, with only the opcodes that torch.load knows with weights_only=True.
class Pickler {
 public:
  std::string pickle(const FileContents& contents) {
    put(Opcode::proto, 2, 1);
    if (contents.wrapper) {
      put_wrapped(*contents.wrapper, contents);
    } else {
      put_tensors(contents);
    }
    put(Opcode::stop);
    return std::move(out_);
  }

 private:
  void put(Opcode opcode, std::uint64_t operand = 0, std::size_t width = 0) {
    out_ += static_cast<char>(opcode);
    put_little_endian(out_, operand, width);
  }

  void put_text(std::string_view text) {
    put(Opcode::binunicode, text.size(), 4);
    out_ += text;
  }

  void put_count(std::uint64_t value) {
    if (value <= 0xff) {
      put(Opcode::binint1, value, 1);
    } else if (value <= 0x7fffffff) {
      put(Opcode::binint, value, 4);
    } else {
      const std::size_t width = static_cast<std::size_t>(std::bit_width(value)) / 8 + 1;  // with a sign bit
      put(Opcode::long1, width, 1);
      put_little_endian(out_, value, std::min<std::size_t>(width, 8));
      if (width > 8) out_ += '\0';
    }
  }

  void put_counts(const Shape& values) {
    put(Opcode::mark);
    for (const std::int64_t value : values) put_count(value);
    put(Opcode::tuple);
  }

  // There are fewer than 256: a few functions, and a class for each dtype.
  void put_global(std::string_view module, std::string_view name) {
    const auto [entry, added] = memo_.try_emplace(name, memo_.size());
    if (added) {
      put(Opcode::global);
      out_.append(module).append("\n").append(name).append("\n");
    }
    put(added ? Opcode::binput : Opcode::binget, entry->second, 1);
  }

  void put_ordered_dict() {
    put_global("collections", "OrderedDict");
    put(Opcode::empty_tuple);
    put(Opcode::reduce);
  }

  // Newer dtypes have no storage class: theirs is untyped and counted in bytes, and the tensor names them.
  void put_tensor(const TensorSpec& tensor, std::size_t key) {
    const DTypeSpelling& spelling = spelling_of(tensor.dtype);
    const bool typed = !spelling.torch_storage.empty();
    put_global("torch._utils", typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    put(Opcode::mark);

    put(Opcode::mark);
    put_text("storage");
    put_global(typed ? "torch" : "torch.storage", typed ? spelling.torch_storage : "UntypedStorage");
    put_text(std::to_string(key));
    put_text("cpu");
    put_count(typed ? element_count(tensor.shape) : byte_size(tensor));
    put(Opcode::tuple);
    put(Opcode::binpersid);

    put_count(0);  // offset
    put_counts(tensor.shape);
    put_counts(row_major_strides(tensor.shape));
    put(Opcode::newfalse);  // requires_grad
    put_ordered_dict();     // hooks
    if (!typed) put_global("torch", spelling.name);
    put(Opcode::tuple);
    put(Opcode::reduce);
  }

  // A plain dict cannot have attributes.
  void put_tensors(const FileContents& contents) {
    const bool has_attribute = contents.module_metadata != nullptr && !contents.module_metadata->empty();
    if (has_attribute) {
      put_ordered_dict();
    } else {
      put(Opcode::empty_dict);
    }
    for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
      put_text(contents.tensors[i].name);
      put_tensor(contents.tensors[i], i);
      put(Opcode::setitem);
    }
    if (!has_attribute) return;
    put(Opcode::empty_dict);
    put_text("_metadata");
    put_plain(*contents.module_metadata);
    put(Opcode::setitem);
    put(Opcode::build);
  }

  void put_wrapped(const Wrapper& wrapper, const FileContents& contents) {
    if (!wrapper.beside.is_object() || wrapper.beside.contains(wrapper.key)) {
      fail(Failure::bad_plan, "what stands beside the wrapper {} must be an object without that key",
           quote(wrapper.key));
    }
    put_plain(wrapper.beside);
    put_text(wrapper.key);
    put_tensors(contents);
    put(Opcode::setitem);
  }

  void put_plain(const Json& value) {
    if (value.is_object() || value.is_array()) {
      put(value.is_object() ? Opcode::empty_dict : Opcode::empty_list);
      for (const auto& entry : value.items()) {
        if (value.is_object()) put_text(entry.key());
        put_plain(entry.value());
        put(value.is_object() ? Opcode::setitem : Opcode::append);
      }
    } else if (value.is_string()) {
      put_text(value.get_ref<const std::string&>());
    } else if (value.is_boolean()) {
      put(value.get<bool>() ? Opcode::newtrue : Opcode::newfalse);
    } else if (value.is_number_float()) {
      put(Opcode::binfloat);
      put_big_endian(out_, std::bit_cast<std::uint64_t>(value.get<double>()), 8);
    } else if (value.is_number_unsigned() || (value.is_number() && value.get<std::int64_t>() >= 0)) {
      put_count(value.get<std::uint64_t>());
    } else if (value.is_number()) {
      put(Opcode::long1, 8, 1);
      put_little_endian(out_, value.get<std::int64_t>(), 8);
    } else {
      put(Opcode::none);
    }
  }

  std::string out_;
  std::map<std::string_view, std::size_t> memo_;
};

}  // namespace

// The root folder is not named after the file, so that the bytes do not depend on the name.
FileLayout lay_out_pytorch(const FileContents& contents) {
  std::vector<ZipRecord> records;
  records.reserve(contents.tensors.size() + 3);
  records.push_back({.name = "archive/data.pkl", .lead = Pickler().pickle(contents)});
  records.push_back({.name = "archive/byteorder", .lead = "little"});
  for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
    records.push_back({.name = "archive/data/" + std::to_string(i), .tensor = i});
  }
  records.push_back({.name = "archive/version", .lead = "3\n"});
  return lay_out_zip(std::move(records), contents.tensors);
}

}  // namespace weightport
