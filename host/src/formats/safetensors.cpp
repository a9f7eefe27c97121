#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "formats/arrays.hpp"
#include "formats/bytes/cursor.hpp"
#include "formats/bytes/framing.hpp"
#include "formats/checks.hpp"
#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

constexpr std::string_view metadata_key = "__metadata__";
constexpr std::size_t length_size = 8;

bool safetensors_holds(DType dtype) { return !is_packed(dtype) || !ggml_code_of(dtype); }

// Collects the tensors, with offsets that count from the start of the data and no storage yet.
class HeaderReader {
 public:
  using Kind = JsonEvent::Kind;

  explicit HeaderReader(Weights& weights) : weights_(&weights) {}

  void operator()(const JsonEvent& event) {
    if (event.depth == 0) {
      if (event.kind != Kind::object && event.kind != Kind::end) fail_header("it is not a JSON object");
    } else if (event.depth == 1) {
      on_entry(event);
    } else if (event.kind == Kind::end) {
      list_ = nullptr;
    } else if (name_ == metadata_key) {
      on_metadata(event);
    } else if (event.depth == 2) {
      on_field(event);
    } else if (list_ != nullptr) {
      on_number(event);
    }
  }

 private:
  [[noreturn]] static void fail_header(std::string_view reason) {
    fail(Failure::damaged, "the safetensors header is damaged: {}", reason);
  }
  [[noreturn]] void fail_entry(std::string_view fault) const {
    fail_header(text_of("{} {}", quote(name_), fault));
  }

  void on_entry(const JsonEvent& event) {
    if (event.kind == Kind::end) {
      if (name_ != metadata_key) add_tensor();
      return;
    }
    name_ = event.key;
    if (event.kind != Kind::object && (event.kind != Kind::null || name_ != metadata_key)) {
      fail_entry("is not an object");
    }
    dtype_.reset();
    shape_.reset();
    range_.reset();
  }

  void on_metadata(const JsonEvent& event) {
    if (event.kind != Kind::text)
      fail_entry(text_of("has a value under {} that is not text", quote(event.key)));
    if (weights_->metadata.size() == most_metadata_entries) {
      fail(Failure::limit, "its metadata passes the limit of {} entries", most_metadata_entries);
    }
    weights_->metadata[std::string(event.key)] = event.text;
  }

  // Like the format's own library, we pass over unknown fields.
  void on_field(const JsonEvent& event) {
    if (event.key == "dtype") {
      if (dtype_ || event.kind != Kind::text) fail_entry("needs one dtype, as text");
      dtype_ = find_dtype(event.text);
      if (!dtype_ || !safetensors_holds(*dtype_)) in_tensor(name_, [&] { fail_dtype(event.text); });
    } else if (event.key == "shape" || event.key == "data_offsets") {
      std::optional<Shape>& field = event.key == "shape" ? shape_ : range_;
      if (field || event.kind != Kind::array) fail_entry(text_of("needs one list as its {}", event.key));
      list_ = &field.emplace();
    }
  }

  void on_number(const JsonEvent& event) {
    if (event.kind != Kind::count) fail_entry("has a size or offset that is not a whole number below 2^62");
    if (list_->size() == highest_rank) {
      fail(Failure::limit, "{} passes the limit of {} axes", quote(name_), highest_rank);
    }
    list_->push_back(event.count);
  }

  void add_tensor() {
    if (!dtype_ || !shape_ || !range_ || range_->size() != 2) {
      fail_entry("needs a dtype, a shape and two data_offsets");
    }
    Tensor tensor{{.name = name_, .dtype = *dtype_, .shape = *shape_}};
    const std::uint64_t size = in_tensor(name_, [&] { return byte_size(tensor); });
    if (range_->back() - range_->front() != static_cast<std::int64_t>(size)) {
      fail_entry(text_of("is {} {}, which takes {} bytes, but its data_offsets are {}", name_of(tensor.dtype),
                         shape_text(tensor.shape), size, shape_text(*range_)));
    }
    tensor.strides = row_major_strides(tensor.shape);
    tensor.offset = range_->front();
    tally_.add(tensor);
    weights_->tensors.push_back(std::move(tensor));
  }

  Weights* weights_;
  TensorTally tally_;
  std::string name_;
  std::optional<DType> dtype_;
  std::optional<Shape> shape_;
  std::optional<Shape> range_;
  Shape* list_ = nullptr;  // the one of those two that is being read
};

void check_coverage(const std::vector<Tensor>& tensors, std::uint64_t data_size) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, const Tensor*>> ranges;
  ranges.reserve(tensors.size());
  for (const Tensor& tensor : tensors) ranges.emplace_back(tensor.offset, byte_size(tensor), &tensor);
  std::ranges::sort(ranges);

  std::uint64_t covered = 0;
  for (const auto& [offset, size, tensor] : ranges) {
    if (offset != covered) {
      fail(Failure::damaged, "the safetensors header is damaged: {} starts at offset {}, not {}, so {}",
           quote(tensor->name), offset, covered, offset < covered ? "two tensors overlap" : "there is a gap");
    }
    if (!lies_within(offset, size, data_size)) {
      fail_truncated(text_of("{} ends at byte {} of the data, which has {}", quote(tensor->name),
                             offset + size, data_size));
    }
    covered += size;
  }
  if (covered != data_size) {
    fail(Failure::damaged, "it is damaged: {} bytes follow the last tensor", data_size - covered);
  }
}

// Calls `visit` with each tensor in turn, and its place in the data. With wider dtypes first, all are
// aligned.
template <class Visit>
void place_in_data(std::span<const TensorSpec> tensors, const Visit& visit) {
  std::array<std::uint64_t, sizeof(std::uint64_t) + 1> next{};  // by the size of an element
  for (const TensorSpec& tensor : tensors) {
    std::uint64_t& total = next.at(element_size(tensor.dtype));
    total = checked_add(total, byte_size(tensor));
  }
  std::exclusive_scan(next.rbegin(), next.rend(), next.rbegin(), std::uint64_t{0}, checked_add);
  for (const TensorSpec& tensor : tensors) {
    std::uint64_t& offset = next.at(element_size(tensor.dtype));
    const Extent extent{offset, byte_size(tensor)};
    offset += extent.size;
    visit(tensor, extent);
  }
}

void put_integers(std::string& out, std::span<const std::int64_t> values) {
  out += '[';
  std::array<char, 20> digits{};
  for (const std::int64_t value : values)
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr) += ',';
  if (!values.empty()) out.pop_back();
  out += ']';
}

void put_entry(std::string& out, const TensorSpec& tensor, const Extent& extent) {
  if (tensor.name == metadata_key) {
    fail(Failure::unsupported, "safetensors keeps the name {} for itself. Write another format",
         quote(tensor.name));
  }
  put_json_string(out, tensor.name);
  out.append(R"(:{"dtype":")").append(name_of(tensor.dtype)).append(R"(","shape":)");
  put_integers(out, tensor.shape);
  out += R"(,"data_offsets":)";
  put_integers(out, std::array{static_cast<std::int64_t>(extent.offset),
                               static_cast<std::int64_t>(extent.offset + extent.size)});
  out += '}';
}

// Writes it piece by piece, and returns its size.
std::uint64_t write_header(const FileContents& contents, const WriteAt& write) {
  constexpr std::size_t piece_size = 1 << 18;
  std::uint64_t size = 0;
  std::string piece = "{";
  const auto flush = [&] {
    write(length_size + size, bytes_of(piece));
    size += piece.size();
    piece.clear();
  };
  if (!contents.metadata.empty()) piece += text_of(R"("{}":{},)", metadata_key, json_text(contents.metadata));
  place_in_data(contents.tensors, [&](const TensorSpec& tensor, const Extent& extent) {
    if (piece.size() >= piece_size) flush();
    put_entry(piece, tensor, extent);
    piece += ',';
  });
  if (piece.back() == ',') piece.pop_back();
  piece += '}';
  piece.append(padding_after(size + piece.size(), 8), ' ');
  flush();
  return size;
}

bool is_safetensors(Probe& file) {
  if (!file.text_at(length_size).starts_with('{')) return false;
  std::uint64_t length = 0;
  std::memcpy(&length, file.head().data(), length_size);
  if (length <= largest_safetensors_header) return true;
  // With a length that cannot be right, of which the reader says more. Pickle and msgpack begin from 0x80.
  const bool has_binary_length = file.head().find('\0') < length_size;
  const bool may_be_another = file.is_json() || (file.byte_at(0) >= 0x80 && !has_binary_length);
  return file.has_at(length_size, "{\"") && !may_be_another;
}

Weights read_safetensors(Probe& file, const std::string& select) {
  refuse_selection(select);
  const Input& input = file.input();
  Cursor cursor(input.bytes);
  const std::uint64_t header_size = cursor.little_endian(length_size);
  if (header_size > cursor.remaining()) {
    fail_truncated(
        text_of("its safetensors header claims {} bytes, but {} follow", header_size, cursor.remaining()));
  }
  if (header_size > largest_safetensors_header) {
    fail(Failure::limit, "its header has {}; the limit is {}", size_text(header_size),
         size_text(largest_safetensors_header));
  }
  Weights weights;
  scan_json(*input.bytes, length_size, header_size, "the safetensors header", HeaderReader(weights));
  cursor.skip(header_size);
  check_coverage(weights.tensors, cursor.remaining());
  for (Tensor& tensor : weights.tensors) {
    tensor.storage = input.bytes;
    tensor.offset += cursor.position();
  }
  return weights;
}

FileLayout lay_out_safetensors(const FileContents& contents) {
  const std::uint64_t header_size = write_header(contents, [](auto /*offset*/, auto /*bytes*/) {});
  if (header_size > largest_safetensors_header) {
    fail(Failure::unsupported, "the header would take {}, and safetensors allows {}. Use --max-shard-size",
         size_text(header_size), size_text(largest_safetensors_header));
  }
  FileLayout layout{.size = length_size + header_size};
  layout.offsets.reserve(contents.tensors.size());
  place_in_data(contents.tensors, [&](const TensorSpec& /*tensor*/, const Extent& extent) {
    layout.offsets.push_back(length_size + header_size + extent.offset);
    layout.size += extent.size;
  });
  layout.write_framing = [contents](const WriteAt& write, std::span<const std::uint32_t> /*crcs*/) {
    std::string length;
    put_little_endian(length, write_header(contents, write), length_size);
    write(0, bytes_of(length));
  };
  return layout;
}

}  // namespace

extern constexpr Format safetensors_format{.name = "safetensors",
                                           .extensions = {".safetensors"},
                                           .is_file = is_safetensors,
                                           .read_file = read_safetensors,
                                           .writer = lay_out_safetensors,
                                           .holds = safetensors_holds,
                                           .keeps_header = true};

}  // namespace weightport
