#include "formats/identify.hpp"

#include <algorithm>
#include <array>

#include "formats/bytes/cursor.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

constexpr std::string_view white_space = " \t\r\n";

struct Mistake {
  std::string_view magic;
  std::string_view explanation;
  std::size_t offset = 0;
};

constexpr auto mistakes = std::to_array<Mistake>({
    {"GGUF", "a GGUF model, which is not read. Use the safetensors or PyTorch weights that it was made from"},
    {"\x89HDF", "an HDF5 (Keras) file, which is not read. Save its arrays as npz or safetensors"},
    {"TFL3", "a TensorFlow Lite model, which is not read. Use the weights that it was made from", 4},
    {"\x93NUMPY", "a single NumPy array, which has no name. Save it with numpy.savez"},
    {"\xff\xfe", "UTF-16 text. If it is a shard index, save it as UTF-8"},
    {"\x1f\x8b", "compressed with gzip. Unpack it first"},
    {"BZh", "compressed with bzip2. Unpack it first"},
    {"\xfd\x37zXZ", "compressed with xz. Unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it first"},
    {"7z\xbc\xaf", "a 7-Zip archive. Unpack it first"},
    {"Rar!", "a RAR archive. Unpack it first"},
    {"ustar", "a tar archive. Unpack it first or, if it is from PyTorch 0.1, load and save it again", 257},
});

unsigned byte_at(std::string_view head, std::size_t index) {
  return index < head.size() ? static_cast<unsigned char>(head[index]) : 0x100;
}

bool has_at(std::string_view head, std::size_t offset, std::string_view magic) {
  return offset <= head.size() && head.substr(offset).starts_with(magic);
}

std::string_view text_in(std::string_view head) {
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; head.starts_with(mark))
    head.remove_prefix(mark.size());
  return head.substr(std::min(head.size(), head.find_first_not_of(white_space)));
}

bool is_safetensors(std::string_view head) {
  if (head.size() <= 8 || !text_in(head.substr(8)).starts_with('{')) return false;
  std::uint64_t length = 0;
  std::memcpy(&length, head.data(), sizeof length);
  return length <= largest_safetensors_header;
}

bool is_pickle(std::string_view head) {
  return byte_at(head, 0) == 0x80 && byte_at(head, 1) >= 2 && byte_at(head, 1) <= 5;
}

// From protocol 4, a frame's header comes before the number.
bool has_legacy_magic(std::string_view head) {
  return has_at(head, byte_at(head, 1) >= 4 ? 11 : 2, "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
}

// A map whose first key is text.
bool is_msgpack(std::string_view head) {
  const unsigned code = byte_at(head, 0);
  std::size_t key_offset = 1;
  if (code == 0xde || code == 0xdf) {
    key_offset = code == 0xde ? 3 : 5;
  } else if (code < 0x81 || code > 0x8f) {
    return false;
  }
  const unsigned key = byte_at(head, key_offset);
  return head.size() <= key_offset || (key >= 0xa0 && key <= 0xbf) || (key >= 0xd9 && key <= 0xdb);
}

// A protobuf has no magic. A model begins with its small version number, and then another of its fields.
bool is_onnx(std::string_view head) {
  return head.size() > 2 && head[0] == 0x08 && byte_at(head, 1) < 0x20 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(head[2]) != std::string_view::npos;
}

[[noreturn]] void refuse(std::string_view head) {
  if (head.empty()) fail(Failure::damaged, "the file is empty. Did a download or a save fail?");
  for (const Mistake& mistake : mistakes) {
    if (has_at(head, mistake.offset, mistake.magic))
      fail(Failure::unsupported, "it is {}", mistake.explanation);
  }
  if (text_in(head).starts_with("version https://git-lfs")) {
    fail(Failure::unsupported,
         "it is a Git LFS pointer, not the weights. Run `git lfs pull`, or download the file itself");
  }
  if (text_in(head).starts_with('<')) {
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
  fail(Failure::unsupported,
       "its format is unknown: it begins {}. The formats that are read are safetensors, PyTorch, pickle "
       "(from protocol 2), Flax msgpack and npz",
       quote(head.substr(0, 24)));
}

}  // namespace

Container identify(const Storage& file) {
  const std::string head = read_bytes(file, 0, std::min<std::uint64_t>(file.size(), 1024));
  // First, because a header's length may begin as any other format does.
  if (is_safetensors(head)) return Container::safetensors;
  if (head.starts_with("PK\x03\x04") || head.starts_with("PK\x05\x06")) return Container::zip;
  if (is_pickle(head)) return has_legacy_magic(head) ? Container::pytorch_legacy : Container::pickle;
  if (is_msgpack(head)) return Container::msgpack;
  const bool has_binary_length = head.find('\0') < 8;
  if (!has_binary_length && text_in(head).starts_with('{')) return Container::json;
  // With a length that cannot be right, of which the reader says more.
  if (has_at(head, 8, "{\"")) return Container::safetensors;
  refuse(head);
}

}  // namespace weightport
