// Reading and writing without files or the engine, in the plainest way.
#pragma once

#include <cstring>

#include "base/crc.hpp"
#include "formats/bytes/framing.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/identify.hpp"

namespace weightport::test {

inline Weights opened(std::string bytes, const std::string& select = "") {
  return read_input({.bytes = storage_holding(std::move(bytes)), .name = "sample"}, select);
}

// Row-major, an element at a time; then the storage checks them.
inline std::string values_of(const Tensor& view) {
  const Tensor tensor = as_stored(view);
  const std::size_t width = element_size(tensor.dtype);
  std::string bytes(byte_size(tensor), '\0');
  for (std::size_t at = 0; at < bytes.size(); at += width) {
    std::uint64_t element = 0;
    for (std::size_t axis = tensor.shape.size(), rest = at / width; axis-- > 0; rest /= tensor.shape[axis]) {
      element += rest % tensor.shape[axis] * tensor.strides[axis];
    }
    tensor.storage->read_at(tensor.offset + element * width,
                            std::as_writable_bytes(std::span(&bytes[at], width)));
  }
  tensor.storage->check({});
  return bytes;
}

// The file that the writer for `name` makes.
inline std::string written(const std::string& name, std::span<const Tensor> tensors,
                           FileContents contents = {}) {
  const std::vector<TensorSpec> infos(tensors.begin(), tensors.end());
  contents.tensors = infos;
  const FileLayout layout = writer_for(name).lay_out(contents);
  std::string file(layout.size, '\0');
  const WriteAt write = [&](std::uint64_t offset, std::span<const std::byte> bytes) {
    file.replace(offset, bytes.size(), reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  std::vector<std::uint32_t> crcs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string values = values_of(tensors[i]);
    crcs.push_back(crc_of(bytes_of(values)));
    write(layout.offsets[i], bytes_of(values));
  }
  layout.write_framing(write, crcs);
  return file;
}

}  // namespace weightport::test
