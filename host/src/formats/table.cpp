#include "formats/table.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "formats/arrays.hpp"
#include "formats/file_names.hpp"

namespace weightport {

// Safetensors is tried first, because its header's length may begin as any other format does. So may a
// tar archive, which begins with a name. A zip of files comes before the formats that are zips.
#define WEIGHTPORT_FORMATS(ROW) \
  ROW(safetensors_format)       \
  ROW(pytorch_tar_format)       \
  ROW(tar_format)               \
  ROW(zip_format)               \
  ROW(gzip_format)              \
  ROW(zstd_format)              \
  ROW(gguf_format)              \
  ROW(torchscript_format)       \
  ROW(pytorch_format)           \
  ROW(pytorch_legacy_format)    \
  ROW(msgpack_format)           \
  ROW(npz_format)               \
  ROW(npy_format)               \
  ROW(dcp_format)               \
  ROW(dtensor_ranks_format)     \
  ROW(zero_format)              \
  ROW(orbax_format)             \
  ROW(pickle_format)

#define WEIGHTPORT_DECLARE(row) extern const Format row;
WEIGHTPORT_FORMATS(WEIGHTPORT_DECLARE)

std::span<const Format* const> formats() {
#define WEIGHTPORT_LIST(row) &(row),
  static constexpr std::array rows{WEIGHTPORT_FORMATS(WEIGHTPORT_LIST)};
  return rows;
}

FileLayout Format::lay_out(const FileContents& contents) const {
  for (const TensorSpec& tensor : contents.tensors) {
    if (holds(tensor.dtype)) continue;
    if (is_packed(tensor.dtype)) {
      fail(Failure::unsupported, "{} is {}, which {} cannot hold. Add --dequantize, or write another format",
           quote(tensor.name), name_of(tensor.dtype), name);
    }
    fail(Failure::unsupported, "{} is {} ({}), which {} cannot hold. {}", quote(tensor.name),
         name_of(tensor.dtype), spelling_of(tensor.dtype).name, name,
         is_floating(tensor.dtype) ? "Add --dtype f32, or write another format" : "Write another format");
  }
  return writer(contents);
}

const Format* find_folder_format(const FileSource& folder, std::span<const std::string> files) {
  for (const Format* format : formats()) {
    if (format->is_folder != nullptr && format->is_folder(folder, files)) return format;
  }
  return nullptr;
}

const Format* find_writer(const std::filesystem::path& output) {
  const std::string extension = lower_case(output.extension().string());
  for (const Format* format : formats()) {
    if (!extension.empty() && std::ranges::count(format->extensions, extension) > 0) return format;
  }
  return nullptr;
}

const Format& writer_for(const std::filesystem::path& output) {
  if (const Format* format = find_writer(output)) return *format;
  fail(Failure::usage,
       "{}: the output's extension chooses its format. Use one of {}, or end a folder's name with /",
       escape(output.string()), written_extensions());
}

std::string written_extensions() {
  std::string list;
  for (const Format* format : formats()) {
    for (const std::string_view extension : format->extensions) {
      if (!extension.empty()) list.append(list.empty() ? "" : ", ").append(extension);
    }
  }
  return list;
}

std::string format_names() {
  std::string list;
  for (const Format* format : formats()) list.append(list.empty() ? "" : ", ").append(format->name);
  return list;
}

bool is_weights_file(std::string_view name) {
  const std::string file = std::filesystem::path(name).filename();
  return parse_weights_name(file) || is_foreign_weights(file);
}

}  // namespace weightport
