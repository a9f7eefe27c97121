#include "formats/identify.hpp"

#include <algorithm>
#include <array>

#include "formats/bytes/cursor.hpp"
#include "formats/checks.hpp"
#include "formats/faults.hpp"
#include "formats/zip/archive.hpp"

namespace weightport {
namespace {

constexpr std::string_view white_space = " \t\r\n";

struct Mistake {
  std::string_view magic;
  std::string_view explanation;
  std::size_t offset = 0;
};

constexpr auto mistakes = std::to_array<Mistake>({
    {"\x89HDF", "an HDF5 (Keras) file, which is not read. Save its arrays as npz or safetensors"},
    {"TFL3", "a TensorFlow Lite model, which is not read. Use the weights that it was made from", 4},
    {"\xff\xfe", "UTF-16 text. If it is a shard index, save it as UTF-8"},
    {"BZh", "compressed with bzip2. Unpack it first"},
    {"\xfd\x37zXZ", "compressed with xz. Unpack it first"},
    {"7z\xbc\xaf", "a 7-Zip archive. Unpack it first"},
    {"Rar!", "a RAR archive. Unpack it first"},
});

// A protobuf has no magic. A model begins with its small version number, and then another of its fields.
bool is_onnx(std::string_view head) {
  return head.size() > 2 && head[0] == 0x08 && static_cast<unsigned char>(head[1]) < 0x20 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(head[2]) != std::string_view::npos;
}

[[noreturn]] void refuse(const Probe& file) {
  if (file.is_json()) fail(Failure::unsupported, "it is JSON text, not weights");
  const std::string_view head = file.head();
  if (head.empty()) fail(Failure::damaged, "the file is empty. Did a download or a save fail?");
  for (const Mistake& mistake : mistakes) {
    if (file.has_at(mistake.offset, mistake.magic))
      fail(Failure::unsupported, "it is {}", mistake.explanation);
  }
  if (file.text_at(0).starts_with("version https://git-lfs")) {
    fail(Failure::unsupported,
         "it is a Git LFS pointer, not the weights. Run `git lfs pull`, or download the file itself");
  }
  if (file.text_at(0).starts_with('<')) {
    fail(Failure::unsupported,
         "it is a web page (HTML or XML), not weights. Download the file itself: on a model hub, the address "
         "has /resolve/ and not /blob/, and may need a token");
  }
  if (is_onnx(head)) {
    fail(Failure::unsupported,
         "it looks like an ONNX model, which is not read. Use the weights that it was exported from");
  }
  if (head.size() <= 8) fail_truncated(text_of("it has only {} bytes", head.size()));
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    fail(Failure::damaged, "it begins with nothing but zeros. Is its download still incomplete?");
  }
  fail(Failure::unsupported, "its format is unknown: it begins {}. The formats that are read are {}",
       quote(head.substr(0, 24)), format_names());
}

}  // namespace

Probe::Probe(Input input)
    : input_(std::move(input)),
      head_(read_bytes(*input_.bytes, 0, std::min<std::uint64_t>(input_.bytes->size(), 2048))) {}

Probe::~Probe() = default;

unsigned Probe::byte_at(std::size_t offset) const {
  return offset < head_.size() ? static_cast<unsigned char>(head_[offset]) : 0x100;
}

bool Probe::has_at(std::size_t offset, std::string_view magic) const {
  return offset <= head_.size() && head().substr(offset).starts_with(magic);
}

std::string_view Probe::text_at(std::size_t offset) const {
  std::string_view text = head().substr(std::min(offset, head_.size()));
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; text.starts_with(mark))
    text.remove_prefix(mark.size());
  return text.substr(std::min(text.size(), text.find_first_not_of(white_space)));
}

bool Probe::is_json() const { return head().find('\0') >= 8 && text_at(0).starts_with('{'); }

ZipArchive* Probe::zip() {
  if (!zip_ && (has_at(0, "PK\x03\x04") || has_at(0, "PK\x05\x06")))
    zip_ = std::make_unique<ZipArchive>(input_);
  return zip_.get();
}

const Format* format_of(Probe& file) {
  return in_file(file.input().name, [&]() -> const Format* {
    for (const Format* format : formats()) {
      if (format->is_file != nullptr && format->is_file(file)) return format;
    }
    return nullptr;
  });
}

Weights read_input(Probe& file, const std::string& select) {
  const Format* format = format_of(file);
  return in_file(file.input().name, [&] {
    if (format == nullptr) refuse(file);
    if (format->unpack != nullptr) {
      fail(Failure::unsupported, "it is a {} archive, where a weights file must stand. Unpack it first",
           format->name);
    }
    Weights weights = format->read_file(file, select);
    weights.format = format->name;
    check_names(weights.tensors);
    check_expansion(weights.tensors, file.input().bytes->size());
    return weights;
  });
}

Weights read_input(const Input& input, const std::string& select) {
  Probe file(input);
  return read_input(file, select);
}

}  // namespace weightport
