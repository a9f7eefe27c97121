#include <algorithm>
#include <charconv>
#include <set>

#include "formats/archives/names.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/cursor.hpp"
#include "formats/bytes/framing.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/checks.hpp"
#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/limits.hpp"
#include "formats/zip/archive.hpp"
#include "formats/zip/layout.hpp"

namespace weightport {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::string_view npy_suffix = ".npy";

// macOS adds a file of attributes for each one that it zips.
bool is_array(const ZipEntry& entry) {
  return entry.name.ends_with(npy_suffix) && !entry.name.starts_with("__MACOSX/");
}

[[noreturn]] void fail_header() { fail(Failure::damaged, "its npy header is damaged"); }

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.size(), text.find_first_not_of(characters)));
}

// The header is a Python dict with three keys. Gives the text from the value of one onwards.
std::string_view value_in(std::string_view header, const std::string& key) {
  // Only padding and a record's list of fields make it longer, and a search of a bomb's would be slow.
  header = header.substr(0, 1000);
  for (const char mark : {'\'', '"'}) {
    if (const std::size_t at = header.find(mark + key + mark); at != std::string_view::npos) {
      return without_leading(header.substr(at + key.size() + 2), ": \t\n");
    }
  }
  fail_header();
}

std::string_view quoted_at(std::string_view text) {
  const std::size_t end = text.find_first_of("'\"") == 0 ? text.find(text[0], 1) : std::string_view::npos;
  if (end == std::string_view::npos) fail_header();
  return text.substr(1, end - 1);
}

Shape shape_at(std::string_view text) {
  if (!text.starts_with('(')) fail_header();
  Shape shape;
  for (text = without_leading(text.substr(1), " "); !text.starts_with(')');) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) fail_header();
    text = without_leading(text.substr(end - text.data()), "L, ");  // Python 2 wrote 3L
  }
  return shape;
}

Order order_at(std::string_view text) {
  if (!text.starts_with("True") && !text.starts_with("False")) fail_header();
  return text.starts_with("True") ? Order::column_major : Order::row_major;
}

struct NpyArray {
  std::optional<Tensor> tensor;  // nothing for text, times, objects and records
  bool may_hold_arrays = false;
};

// The header is read exactly, so that it counts towards the CRC.
NpyArray read_npy(const StoragePtr& record) {
  std::string start = read_bytes(*record, 0, npy_magic.size() + 4);
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  if (!start.starts_with(npy_magic) || version < 1 || version > 3) fail_header();
  if (version > 1) start += read_bytes(*record, start.size(), 2);
  const std::string_view length = std::string_view(start).substr(npy_magic.size() + 2);
  std::uint32_t header_size = 0;
  std::memcpy(&header_size, length.data(), length.size());
  if (header_size > record->size()) fail_header();
  if (header_size > largest_npy_header) {
    fail(Failure::limit, "its npy header has {}; the limit is {}", size_text(header_size),
         size_text(largest_npy_header));
  }
  const std::string header = read_bytes(*record, start.size(), header_size);

  const std::string_view description = value_in(header, "descr");
  if (description.starts_with('[')) return {.may_hold_arrays = true};
  const std::string_view code = without_leading(quoted_at(description), "<>|=");
  if (is_code_of_non_numbers(code)) return {.may_hold_arrays = code.starts_with('O')};

  const DType dtype = require_dtype_by(&DTypeSpelling::numpy_code, code);
  const std::uint64_t offset = start.size() + header.size();
  Tensor tensor = dense_tensor(dtype, shape_at(value_in(header, "shape")),
                               range_of(record, offset, record->size() - offset),
                               order_at(value_in(header, "fortran_order")));
  if (description[1] == '>') tensor.storage = byte_swapped(tensor.storage, dtype);
  return {.tensor = std::move(tensor)};
}

std::string npy_header_for(const TensorSpec& tensor) {
  const std::string_view code = spelling_of(tensor.dtype).numpy_code;
  const std::string axes = shape_text(tensor.shape);
  std::string dict = text_of("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                             element_size(tensor.dtype) == 1 ? '|' : '<', code,
                             axes.substr(1, axes.size() - 2), tensor.shape.size() == 1 ? "," : "");
  std::string header(npy_magic);
  put_little_endian(header, 1, 2);  // version 1.0
  dict.append(padding_after(header.size() + 2 + dict.size() + 1, 64), ' ') += '\n';
  put_little_endian(header, dict.size(), 2);
  return header + dict;
}

// Whatever unpacks the archive would write such a member outside the folder that it was given.
bool escapes_as_path(std::string name) {
  std::ranges::replace(name, '\\', '/');
  const bool has_drive = name.size() > 2 && name[1] == ':' && name[2] == '/';
  return has_drive || name.starts_with('/') || ('/' + name + '/').find("/../") != std::string::npos;
}

void check_member_names(std::span<const TensorSpec> tensors) {
  std::set<std::string_view> shadowing;
  for (const TensorSpec& tensor : tensors) {
    const std::string_view name = tensor.name;
    if (name.size() > longest_name) {
      fail(Failure::unsupported, "the name {} passes npz's limit of {} bytes. Write another format",
           quote(name), longest_name);
    }
    if (name.find('\0') != std::string_view::npos || name.starts_with("__MACOSX/")) {
      fail(Failure::unsupported,
           "npz cannot hold the name {}: it has a NUL, or is reserved. Write another format", quote(name));
    }
    if (escapes_as_path(tensor.name)) {
      fail(Failure::unsupported,
           "in npz, the name {} would be a path that leads out of the archive. Write another format",
           quote(name));
    }
    if (name.ends_with(npy_suffix)) shadowing.insert(name.substr(0, name.size() - npy_suffix.size()));
  }
  for (const TensorSpec& tensor : tensors) {
    if (shadowing.contains(tensor.name)) {
      fail(Failure::unsupported, "NumPy would load {} when asked for {}. Write another format",
           quote(tensor.name), quote(tensor.name + std::string(npy_suffix)));
    }
  }
}

bool is_npz(Probe& file) {
  return file.zip() != nullptr && std::ranges::any_of(file.zip()->entries(), is_array);
}

Weights read_npz(Probe& file, const std::string& select) {
  refuse_selection(select);
  ZipArchive& archive = *file.zip();
  Weights weights;
  std::vector<std::string> opaque_arrays;
  TensorTally tally;
  for (const ZipEntry& entry : archive.entries()) {
    if (entry.name.ends_with('/') && entry.size == 0) continue;
    std::string name = entry.name;
    std::optional<Tensor> tensor;
    if (is_array(entry)) {
      name.resize(name.size() - npy_suffix.size());
      NpyArray array = in_tensor(name, [&] { return read_npy(archive.open(entry)); });
      if (array.may_hold_arrays) opaque_arrays.push_back(name);
      tensor = std::move(array.tensor);
    }
    if (tensor) {
      tensor->name = std::move(name);
      tally.add(*tensor);
      weights.tensors.push_back(std::move(*tensor));
    } else {
      // A flipped bit in a name or a dtype must not pass for something that is no tensor.
      archive.open(entry)->check({});
      weights.left_out.push_back({.name = is_utf8(name) ? name : escape(name)});
    }
  }
  if (!opaque_arrays.empty() && are_all_scalars(weights.tensors)) {
    fail(Failure::unsupported,
         "its weights must be in {}, which NumPy saved as objects or records, and those are not read. Save "
         "each array under a name of its own",
         quote_some(opaque_arrays));
  }
  return weights;
}

bool is_npy(Probe& file) { return file.has_at(0, npy_magic); }

Weights read_lone_npy(Probe& file, const std::string& select) {
  refuse_selection(select);
  std::optional<Tensor> tensor = read_npy(file.input().bytes).tensor;
  if (!tensor) {
    fail(Failure::unsupported,
         "it is a NumPy array of text, objects, times or records, which is no tensor. Save each array of "
         "numbers under a name of its own, with numpy.savez");
  }
  tensor->name = std::filesystem::path(without_compression_ending(file.input().name)).stem().string();
  return {.tensors = {std::move(*tensor)}};
}

FileLayout lay_out_npz(const FileContents& contents) {
  check_member_names(contents.tensors);
  std::vector<ZipRecord> records;
  records.reserve(contents.tensors.size());
  for (const TensorSpec& tensor : contents.tensors) {
    records.push_back({.name = tensor.name + std::string(npy_suffix),
                       .lead = npy_header_for(tensor),
                       .tensor = records.size()});
  }
  return lay_out_zip(std::move(records), contents.tensors);
}

bool npy_holds(DType dtype) { return !is_packed(dtype) && !spelling_of(dtype).numpy_code.empty(); }

}  // namespace

extern constexpr Format npz_format{.name = "npz",
                                   .extensions = {".npz"},
                                   .is_file = is_npz,
                                   .read_file = read_npz,
                                   .writer = lay_out_npz,
                                   .holds = npy_holds};

extern constexpr Format npy_format{.name = "npy", .is_file = is_npy, .read_file = read_lone_npy};

}  // namespace weightport
