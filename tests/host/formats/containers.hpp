// Files built from the formats' specifications, with none of the product's writers.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <bit>

#include "host/formats/pickles.hpp"

namespace weightport::test {

inline std::string floats(const std::vector<float>& values) {
  std::string bytes;
  for (const float value : values) bytes += little(std::bit_cast<std::uint32_t>(value), 4);
  return bytes;
}

// The F32 [2, 3] tensor that the samples hold.
inline const std::string six = floats({0, 1, 2, 3, 4, 5});

inline std::string big_endian(std::string bytes, std::ptrdiff_t width) {
  for (auto word = bytes.begin(); word != bytes.end(); word += width) std::reverse(word, word + width);
  return bytes;
}

inline std::string replaced(std::string bytes, std::string_view old_part, std::string_view new_part) {
  return bytes.replace(bytes.rfind(old_part), old_part.size(), new_part);
}

// Zlib's stream, without its header and its checksum.
inline std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress2(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()),
            bytes.size(), 1);
  return packed.substr(2, size - 6);
}

struct Record {
  std::string name;
  std::string bytes;
  std::uint64_t claimed_size = bytes.size();
};

struct ZipStyle {
  std::uint16_t method = 0;  // 8 deflates
  bool crcs = true;
  bool zip64 = false;
  std::string comment;
};

inline std::string zip_of(const std::vector<Record>& records, const ZipStyle& style = {}) {
  const auto narrow = [&](std::uint64_t value) { return little(style.zip64 ? 0xffffffff : value, 4); };
  std::string file;
  std::string directory;
  for (const auto& [name, bytes, size] : records) {
    const std::string data = style.method == 8 ? deflated(bytes) : bytes;
    const uLong crc = style.crcs ? crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) : 0;
    const std::string extra = style.zip64 ? little(1, 2) + little(24, 2) + little(size, 8) +
                                                little(data.size(), 8) + little(file.size(), 8)
                                          : "";
    const std::string fields = little(45, 4) + little(style.method, 6) + little(crc, 4) +
                               narrow(data.size()) + narrow(size) + little(name.size(), 2) +
                               little(extra.size(), 2);
    directory +=
        "PK\1\2" + little(45, 2) + fields + std::string(10, '\0') + narrow(file.size()) + name + extra;
    file += "PK\3\4" + fields + name + extra + data;
  }
  const std::uint64_t start = file.size();
  const std::uint64_t count = records.size();
  file += directory;
  if (style.zip64) {
    file += "PK\6\6" + little(44, 8) + std::string(12, '\0') + little(count, 8) + little(count, 8) +
            little(directory.size(), 8) + little(start, 8) + "PK\6\7" + little(0, 4) +
            little(start + directory.size(), 8) + little(1, 4);
  }
  return file + "PK\5\6" + little(0, 4) + little(count, 2) + little(count, 2) + narrow(directory.size()) +
         narrow(start) + little(style.comment.size(), 2) + style.comment;
}

// Both have one storage, under the key "0".
inline std::string torch_zip(const py::Code& value, const std::string& storage = six,
                             const ZipStyle& style = {}, const std::string& order = "little") {
  return zip_of({{"m/data.pkl", py::pickle(value)}, {"m/byteorder", order}, {"m/data/0", storage}}, style);
}

inline std::string torch_legacy(const py::Code& value, const std::string& storage = six) {
  return py::pickle("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") + py::pickle(py::integer(1001)) +
         py::pickle(py::dict({"little_endian", py::yes})) + py::pickle(value) +
         py::pickle(py::list({py::text("0")})) + little(storage.size() / 4, 8) + storage;
}

inline std::string safetensors_of(const std::string& header, const std::string& data = six) {
  return little(header.size(), 8) + header + data;
}

// A header's entry, without the braces around the whole.
inline std::string entry(const std::string& name, const std::string& offsets = "0,24",
                         const std::string& shape = "2,3", const std::string& dtype = "F32") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
         offsets + "]}";
}

inline std::string npy_of(const std::string& data = six, const std::string& type = "<f4",
                          const std::string& shape = "(2, 3)", const std::string& fortran = "False",
                          unsigned version = 1) {
  const std::string dict =
      "{'descr': '" + type + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }  \n";
  return "\x93NUMPY" + little(version, 2) + little(dict.size(), version == 1 ? 2 : 4) + dict + data;
}

// Small msgpack values.
namespace packed {

inline std::string text(const std::string& value) { return little(0xa0 + value.size(), 1) + value; }

// Names and values alternate.
inline std::string map(const std::vector<std::string>& items) {
  std::string result = little(0x80 + items.size() / 2, 1);
  for (std::size_t i = 0; i < items.size(); i += 2) result += text(items[i]) + items.at(i + 1);
  return result;
}

inline std::string array(const std::string& data = six, const std::string& shape = "\x92\2\3",
                         const std::string& dtype = "float32") {
  const std::string payload = "\x93" + shape + text(dtype) + "\xc4" + little(data.size(), 1) + data;
  return "\xc7" + little(payload.size(), 1) + "\1" + payload;
}

inline std::string chunked(const std::vector<std::string>& chunks) {
  return map(
      {"__msgpack_chunked_array__", "\xc3", "shape", map({"0", "\2", "1", "\3"}), "chunks", map(chunks)});
}

}  // namespace packed

}  // namespace weightport::test
